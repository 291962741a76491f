package counter

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestCart_Add_FastPathMatchesFullScript(t *testing.T) {
	fullScript := declareWithoutFastPath(cartAddScript)
	assertFastPathMatches(t, func(e *suite.Env, t *rapid.T) (func(string, bool) (any, error), map[string]string) {
		opts := []Option{WithMaxQuantity(limitGenerator.Draw(t, "maxQuantity")), WithMaxLines(2), drawExpiryOption(t)}
		delta, hasOpenOrder := amountGenerator.Draw(t, "delta"), rapid.Bool().Draw(t, "hasOpenOrder")
		return func(key string, skipFastPath bool) (any, error) {
			cart := assert.Must(NewCart(e.Redis, opts...))
			if skipFastPath {
				cart.addOp.regular.Script = fullScript
			}
			if hasOpenOrder {
				e.Do("hset", getCheckoutLogKey(key), "now", 1)
			}
			quantity, err := cart.Add(e.Ctx, key, "a", delta)
			return fmt.Sprint(quantity, e.Hash(getCheckoutLogKey(key))), err
		}, drawHash(t, "a", "b", "c")
	})
}

package counter_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

func TestConstructors_RejectInvalidOptions(t *testing.T) {
	rdb, hourly := redistest.StartInMemory(t).NewClient(t), counter.Window(time.Hour)
	for _, c := range []struct {
		err          error
		expectedText string
	}{
		{assert.GetError(counter.New(nil)), "nil"},
		{assert.GetError(counter.New((*redis.Client)(nil))), "nil"},
		{assert.GetError(counter.New(rdb, counter.WithBounds(1, 0))), "WithBounds: min 1 is greater than max 0"},
		{assert.GetError(counter.New(rdb, counter.WithReceiptWindow(0))), "0s"},
		{assert.GetError(counter.New(rdb, counter.WithExpiry(counter.Window(0)))), "WithExpiry"},
		{assert.GetError(counter.New(rdb, counter.WithExpiry(counter.Idle(-1)))), "-1ns"},
		{assert.GetError(counter.New(rdb, counter.WithExpiry(counter.Daily(nil)))), "WithExpiry: loc is nil"},
		{assert.GetError(counter.New(rdb, counter.WithFieldExpiry(counter.Expiry{}))), "WithFieldExpiry: got the zero Expiry"},
		{assert.GetError(counter.New(rdb, counter.WithMaxLines(1))), "WithMaxLines is not an option of counter.New"},
		{assert.GetError(counter.NewCart(rdb, counter.WithBounds(0, 1))), "WithBounds is not an option"},
		{assert.GetError(counter.NewCart(rdb, counter.WithFieldExpiry(hourly))), "WithFieldExpiry is not an option"},
		{assert.GetError(counter.NewCart(rdb, counter.WithMaxQuantity(0))), "WithMaxQuantity: n must be > 0, got 0"},
		{assert.GetError(counter.NewCart(rdb, counter.WithMaxLines(-1))), "got -1"},
		{assert.GetError(counter.NewQuota(rdb, counter.Expiry{})), "window: got the zero Expiry"},
		{assert.GetError(counter.NewQuota(rdb, hourly, counter.WithTicketLife(0))), "takes must be > 0, got 0"},
		{assert.GetError(counter.NewQuota(rdb, hourly, counter.WithExpiry(hourly))), "WithExpiry is not an option"},
	} {
		assert.ErrorIs(t, c.err, rediskit.ErrInvalid)
		assert.True(t, strings.Contains(c.err.Error(), c.expectedText), "error %q does not contain %q", c.err, c.expectedText)
	}
}

package counter_test

import (
	"fmt"
	"strconv"
	"time"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

const (
	cartRecordTTL  = 7 * 24 * time.Hour
	transferMarker = "__rediskit__:merge"
)

func newCart(e *suite.Env, opts ...counter.CartOption) *counter.Cart {
	return assert.Must(counter.NewCart(e.Redis, opts...))
}

func assertItems(e *suite.Env, key string, expected counter.Items) {
	e.Helper()
	assert.Equal(e, assert.Must(newCart(e).Items(e.Ctx, key)), expected)
}

// fillCart stores lineCount lines with the quantity 1 at key, and returns them.
func fillCart(e *suite.Env, key string, lineCount int, itemPrefix string) counter.Items {
	items, args := counter.Items{}, []any{"hset", key}
	for i := range lineCount {
		item := itemPrefix + strconv.Itoa(i)
		items[item], args = 1, append(args, item, 1)
	}
	e.Do(args...)
	return items
}

// forEachKeyPair calls test with two keys that share a hash tag, and with two that do not.
// On a sharded target, the second pair is merged by a transfer.
func forEachKeyPair(e *suite.Env, test func(source, destination string)) {
	test(e.Key("guest"), e.Key("user"))
	test(e.KeyWithTag("guest"), e.KeyWithTag("user"))
}

// The functions below compute the documented auxiliary keys of a key that has a hash tag.

func getCheckoutLogKey(key string) string { return fmt.Sprint(key, ":rk:cart:", len(key)) }

func getSnapshotKey(key, orderID string) string {
	return key + ":rk:order:" + computeDigest(key, orderID)
}

func getTransferKey(key string) string { return key + ":rk:merge:" + computeDigest(key, "hold") }

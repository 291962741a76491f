package recipes

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/sample"
	"github.com/rediskit/rediskit/redistest"
)

// The module has no SQL driver, so this recipe is only compiled.
var _ = flushViews

func TestAdmitRequest_Returns429OverLimit(t *testing.T) {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	quota := assert.Must(counter.NewQuota(rdb, counter.Window(time.Minute)))
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	for range 60 {
		assert.True(t, admitRequest(httptest.NewRecorder(), r, quota, "acme"), "rejected within the limit")
	}
	w := httptest.NewRecorder()
	assert.True(t, !admitRequest(w, r, quota, "acme"), "admitted over the limit")
	assert.Equal(t, w.Code, http.StatusTooManyRequests)
	assert.Equal(t, w.Header().Get("Retry-After"), "60")
	assert.Equal(t, assert.Must(quota.Peek(ctx, "{acme}:month", 10_000)).Used, 60)
}

func TestRunMetered_ChargesActualCost(t *testing.T) {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	budget := assert.Must(counter.NewQuota(rdb, counter.Daily(time.UTC)))
	work := func() (int64, error) { return 700, nil }
	assert.NoError(t, runMetered(ctx, budget, "tokens:42", 4000, work))
	assert.Equal(t, assert.Must(budget.Peek(ctx, "tokens:42", 100_000)).Used, 700)
	assert.True(t, errors.Is(runMetered(ctx, budget, "tokens:42", 100_000, work), errOverBudget), "ran over budget")
}

func TestPlaceOrder_SubtractsStockOnce(t *testing.T) {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cart := assert.Must(counter.NewCart(rdb))
	stock, _ := counter.New(rdb, counter.WithBounds(0, math.MaxInt64), counter.WithReceiptWindow(7*24*time.Hour))
	assert.NoError(t, stock.Set(ctx, "stock", "tea", 5))
	assert.Must(cart.Add(ctx, "cart:42", "tea", 2))
	assert.Must(cart.Checkout(ctx, "cart:42", "other tab"))
	for range 2 {
		assert.NoError(t, placeOrder(ctx, cart, stock, "cart:42", "order-1"))
		_, isConflict := errors.AsType[*counter.CheckoutConflictError](placeOrder(ctx, cart, stock, "cart:42", "other tab"))
		assert.True(t, isConflict, "both tabs bought the tea")
		assert.Equal(t, assert.Must(stock.Get(ctx, "stock", "tea")), 3)
	}
	assert.Must(cart.Add(ctx, "cart:43", "tea", 2))
	assert.NoError(t, placeOrder(ctx, cart, stock, "cart:43", "order-1"))
	assert.Equal(t, assert.Must(stock.Get(ctx, "stock", "tea")), 1)
	assert.Must(cart.Add(ctx, "cart:42", "tea", 2))
	assert.ErrorIs(t, placeOrder(ctx, cart, stock, "cart:42", "order-2"), rediskit.ErrOutOfRange)
}

func TestRecordCharge_AddsMicroUnitsOnce(t *testing.T) {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	bills, start := assert.Must(counter.New(rdb)), time.Date(2027, 1, 31, 23, 59, 0, 0, time.UTC)
	for requestID, cost := range map[string]float64{"first": 0.1, "second": 0.2} {
		assert.NoError(t, recordCharge(ctx, bills, "acme", requestID, start, cost))
		assert.NoError(t, recordCharge(ctx, bills, "acme", requestID, start, cost))
	}
	assert.Equal(t, assert.Must(bills.Get(ctx, "bill:2027-01", "acme")), 300_000)
}

func TestEraseKey_DeletesOnlyKeyAndAuxiliaryKeys(t *testing.T) {
	ctx, rdb := t.Context(), redistest.Start(t).NewClient(t)
	cart := assert.Must(counter.NewCart(rdb))
	fillCart := func(key string) {
		assert.Must(cart.AddOnce(ctx, key, "tea", 1, "request-1"))
		assert.Must(cart.Checkout(ctx, key, "order-1"))
	}
	fillCart("cart:420")
	fillCart("cart:{420}")
	expected := rdb.Keys(ctx, "*").Val()
	for _, key := range []string{"cart:42", "cart:{42}", "cart:*", "cart:}42"} {
		fillCart(key)
		assert.NoError(t, eraseKey(ctx, rdb, key))
		assert.Equal(t, rdb.Keys(ctx, "*").Val(), expected)
	}
}

func TestShutDown_StoresBackgroundLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := redistest.StartInMemory(t)
		rdb := server.NewClient(t)
		cache := assert.Must(fieldcache.New(rdb))
		title := assert.Must(fieldcache.NewField(cache, "title", fieldcache.String(), fieldcache.Fixed(time.Hour)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := title.GetOrLoad(ctx, "product:1", func(context.Context) (string, error) {
			time.Sleep(3 * time.Second)
			return "Tea", nil
		})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NoError(t, shutDown(&http.Server{}, cache, rdb))
		assert.Equal(t, server.NewClient(t).HGet(t.Context(), "product:1", "title").Val(), "Tea")
	})
}

package main

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

const addTea = "/carts/1/items?productId=tea&qty=1"

// fixture is the service on its own server.
type fixture struct {
	server  *redistest.Server
	handler http.Handler
	log     strings.Builder
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{server: redistest.StartInMemory(t)}
	rdb := f.server.NewClient(t)
	f.handler = assert.Must(newService(rdb, logTracer{slog.New(slog.NewTextHandler(&f.log, nil))}))
	return f
}

func (f *fixture) post(ctx context.Context, path, idempotencyKey string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequestWithContext(ctx, "POST", path, nil), httptest.NewRecorder()
	request.Header.Set("Idempotency-Key", idempotencyKey)
	f.handler.ServeHTTP(response, request)
	return response
}

func newTimeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestService_TakeQuota_ResetsAtMidnight(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	f.server.SetTime(time.Now().UTC().Truncate(24 * time.Hour).Add(24*time.Hour - time.Minute))
	assert.Equal(t, f.post(ctx, "/quotas/1?n=10", "").Code, http.StatusOK)
	assert.Equal(t, f.post(ctx, "/quotas/1?n=1", "").Header().Get("Retry-After"), "60")

	f.server.FastForward(time.Minute)
	assert.Equal(t, f.post(ctx, "/quotas/1?n=10", "").Code, http.StatusOK)
	assert.Equal(t, f.post(ctx, "/quotas/1?n=1", "").Header().Get("Retry-After"), "86400")
}

func TestService_AddItem_LostReply(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	f.server.LoseNextReply()
	assert.Equal(t, f.post(ctx, addTea, "").Code, http.StatusGatewayTimeout)

	// With an idempotency key, the library retries. Each request added one tea.
	f.server.LoseNextReply()
	assert.Equal(t, f.post(ctx, addTea, "second").Body.String(), `{"qty":2}`+"\n")

	for _, line := range []string{"counter.Cart.Add outcome=unknown", "counter.Cart.AddOnce outcome=ok retries=1 replayed=true"} {
		assert.True(t, strings.Contains(f.log.String(), line), "the log lacks %q:\n%s", line, &f.log)
	}
}

func TestService_AddItem_Outage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, f := t.Context(), newFixture(t)
		assert.Equal(t, f.post(ctx, addTea, "").Code, http.StatusOK)
		f.server.Down()
		assert.Equal(t, f.post(ctx, addTea, "").Code, http.StatusServiceUnavailable) // The write is retried for five seconds.
		f.server.Up()
		assert.Equal(t, f.post(ctx, addTea, "").Body.String(), `{"qty":2}`+"\n")
	})
}

func TestService_AddItem_SlowServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, f := t.Context(), newFixture(t)
		assert.Equal(t, f.post(ctx, addTea, "first").Code, http.StatusOK)
		f.server.SetLatency(time.Minute)
		assert.Equal(t, f.post(newTimeoutContext(t), addTea, "second").Code, http.StatusGatewayTimeout)
		f.server.SetLatency(0)
		assert.Equal(t, f.post(ctx, addTea, "second").Body.String(), `{"qty":2}`+"\n")
	})
}

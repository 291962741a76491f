package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

func TestService_EndToEnd(t *testing.T) {
	server := redistest.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	httpServer := httptest.NewServer(assert.Must(newService(rdb, nil)))
	defer httpServer.Close()
	assertResponse := func(method, path, key, expected string) {
		t.Helper()
		req := assert.Must(http.NewRequestWithContext(t.Context(), method, httpServer.URL+path, nil))
		req.Header.Set("Idempotency-Key", key)
		resp, err := httpServer.Client().Do(req)
		assert.NoError(t, err)
		defer resp.Body.Close()
		actual := fmt.Sprint(resp.StatusCode, " ", string(assert.Must(io.ReadAll(resp.Body))))
		assert.True(t, strings.HasPrefix(actual, expected), "%s %s: got %s, expected %s", method, path, actual, expected)
	}
	assertResponse("POST", "/carts/1/items?productId=tea&qty=2", "first", `200 {"qty":2}`)
	assertResponse("POST", "/carts/1/items?productId=tea&qty=2", "first", `200 {"qty":2}`)
	assertResponse("POST", "/carts/1/items?productId=tea&qty=3", "first", "400")
	assertResponse("POST", "/carts/1/items?productId=tea&qty=1", "", `200 {"qty":3}`)
	assertResponse("POST", "/carts/1/items?productId=tea&qty=97", "", "409")
	assertResponse("POST", "/carts/1/items?productId=tea&qty=1.5", "", "400")
	assertResponse("POST", "/carts/1/items/cup?qty=4", "", `200 {"qty":4}`)
	assertResponse("GET", "/carts/1", "", `200 {"items":{"cup":4,"tea":3},"lines":2,"units":7}`)
	assertResponse("DELETE", "/carts/1/items/tea", "", "200")
	assertResponse("GET", "/carts/1", "", `200 {"items":{"cup":4},"lines":1,"units":4}`)
	assertResponse("GET", "/carts/2", "", `200 {"items":{},"lines":0,"units":0}`)

	assertResponse("GET", "/products/tea", "", `200 {"cents":450}`)
	assertResponse("GET", "/products/lamp", "", "404")

	assertResponse("POST", "/quotas/1?n=8", "export", `200 {"remaining":2}`)
	assertResponse("POST", "/quotas/1?n=8", "export", `200 {"remaining":2}`)
	assertResponse("POST", "/quotas/1?n=5", "", "429")
	assertResponse("POST", "/quotas/2?n=11", "", "400")
	server.FastForward(25 * time.Hour)
	assertResponse("POST", "/quotas/1?n=5", "", `200 {"remaining":5}`)

	rdb.HSet(t.Context(), "httpcart:{1}:cart", "cup", "four")
	assertResponse("GET", "/carts/1", "", "500")
	assert.NoError(t, rdb.Close())
	assertResponse("POST", "/carts/1/items?productId=tea&qty=1", "", "503")
}

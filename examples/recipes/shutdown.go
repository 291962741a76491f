package recipes

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/fieldcache"
)

// shutDown stops the HTTP server, waits for background loads, and closes the client, in that order.
func shutDown(server *http.Server, cache *fieldcache.Cache, rdb redis.UniversalClient) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(server.Shutdown(ctx), cache.Shutdown(ctx), rdb.Close())
}

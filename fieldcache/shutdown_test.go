package fieldcache_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestCache_Shutdown_WaitsForLoadsAndRefreshes(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, missing, due := newCache(e), e.Key("missing"), e.Key("due")
		f := newStringField(c, "f", fixedHour, fieldcache.WithRefreshAhead(10*time.Minute))
		assert.NoError(e, f.WithTTL(5*time.Minute).Set(e.Ctx, due, "old"))
		loads := []*blockedLoad{startBackgroundLoad(e.Ctx, f, missing, returnValue("v")), startBackgroundLoad(e.Ctx, f, due, returnValue("v"))}
		time.AfterFunc(20*time.Millisecond, func() {
			for _, load := range loads {
				close(load.unblock)
			}
		})
		for range 2 {
			assert.NoError(e, c.Shutdown(e.Ctx))
			assert.Equal(e, assert.Must(f.GetMany(e.Ctx, []string{missing, due})), []fieldcache.Result[string]{newHit("v"), newHit("v")})
		}
		assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, e.Key("later"), returnValue("v"))), "v")
	})
}

func TestCache_Shutdown_CancelsLoadsAndReleasesLeasesWhenContextEnds(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key, loaderErr := newCache(e), e.Key("h"), make(chan error)
		load := startBackgroundLoad(e.Ctx, newStringField(c, "f", fixedHour, hourLease), key, func(ctx context.Context) (string, error) {
			loaderErr <- ctx.Err()
			return "v", nil
		})
		ctx, cancel := context.WithTimeout(e.Ctx, 10*time.Millisecond)
		defer cancel()
		assert.ErrorIs(e, c.Shutdown(ctx), context.DeadlineExceeded)
		// On a loaded machine the release can outlast the second that Shutdown waits for it.
		assert.NoError(e, c.Shutdown(e.Ctx))
		assert.Equal(e, e.Exists(key), false)
		_, _ = load.finish()
		assert.True(e, errors.Is(<-loaderErr, context.Canceled), "the loader's context was not canceled")
	})
}

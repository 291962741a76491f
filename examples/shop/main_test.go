package main

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

func TestRun_PrintsEveryDemoAndDeletesItsKeys(t *testing.T) {
	for _, version := range []redistest.Version{redistest.Redis80, redistest.Redis72} {
		server := redistest.Start(t)
		server.PoseAs(version)
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
		rdb.Set(t.Context(), "unrelated", "v", 0)
		var out strings.Builder
		assert.NoError(t, run(t.Context(), &out, "redis://"+server.Addr()))
		for _, expected := range []string{"wrote nothing", "completed today: 2", "hash:                   5000", "session_hint  expiring in 30m0s", "B9 C8 read as {Level:5 Delta:-7 Score:200}"} {
			assert.True(t, strings.Contains(out.String(), expected), "%q is not in:\n%s", expected, &out)
		}
		assert.Equal(t, rdb.Keys(t.Context(), "*").Val(), []string{"unrelated"})
		assert.NoError(t, rdb.Close())
	}
}

package conformance_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// ElastiCache Serverless limits a command to 3,999 arguments. docs/compatibility.md states these sizes.
func TestLargeCalls_StayUnder3999Arguments(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var overLimitCount atomic.Int64
		e.Redis.AddHook(commandHook(func(cmd redis.Cmder) error {
			if len(cmd.Args()) >= 3999 {
				overLimitCount.Add(1)
			}
			return nil
		}))
		deltas, fields := map[string]int64{}, map[string]string{}
		var (
			names   []string
			entries []initkeys.Entry
			claims  []counter.Claim
		)
		for i, key := range e.Keys(1000) {
			deltas[key] = 1
			entries = append(entries, initkeys.String(key, "v").WithTTL(time.Hour))
			claims = append(claims, counter.Claim{Key: key + ":quota", N: 1, Limit: 1})
			if i < 790 {
				names, fields[strconv.Itoa(i)] = append(names, strconv.Itoa(i)), "v"
			}
		}
		keys := assert.Must(initkeys.New(e.Redis))
		assert.Must(assert.Must(counter.New(e.Redis)).AddAllOnce(e.Ctx, e.Key("h"), deltas, "id"))
		assert.Must(assert.Must(counter.NewQuota(e.Redis, counter.Window(time.Hour))).TakeAllOnce(e.Ctx, "id", claims[:counter.MaxClaims]...))
		assert.NoError(e, keys.CreateOnce(e.Ctx, "id", entries[:990]...))
		assert.NoError(e, keys.CreateOnce(e.Ctx, "id", initkeys.Hash(e.Key("fields"), fields).WithFieldTTL(time.Hour, names[0], names[1:]...)))
		assert.Equal(e, overLimitCount.Load(), 0)
	}, isFullSingleServer)
}

package integration_test

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

type flatProfile struct {
	ID                int64
	Name, Email, Plan string
	IsActive          bool
}

// localClient is one side of a comparison. Its functions panic on an error or a miss.
type localClient struct{ read, write func(key string) }

func newRediskitLocalClient[V any](b *testing.B, addr string, codec fieldcache.Codec[V], value V, options ...fieldcache.Option) localClient {
	ctx, rdb := context.Background(), closeOnCleanup(b, redis.NewClient(&redis.Options{Addr: addr}))
	cache := assert.Must(fieldcache.New(rdb, options...))
	b.Cleanup(func() { assert.NoError(b, cache.Shutdown(ctx)) })
	field := assert.Must(fieldcache.NewField(cache, "f", codec, fieldcache.Fixed(time.Hour), fieldcache.WithLocalTTL(time.Hour)))
	return localClient{
		read: func(key string) {
			if _, found, err := field.Get(ctx, key); !found {
				panic(fmt.Sprint("Get missed: ", err))
			}
		},
		write: func(key string) { assert.Must(0, field.Set(ctx, key, value)) },
	}
}

// newRueidisLocalClient uses GET and SET PX, the fastest form of DoCache with a TTL for each value.
func newRueidisLocalClient(b *testing.B, addr, text string, decode func(rueidis.RedisResult)) localClient {
	ctx, client := context.Background(), assert.Must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, ForceSingleClient: true}))
	b.Cleanup(client.Close)
	return localClient{
		read: func(key string) { decode(client.DoCache(ctx, client.B().Get().Key(key).Cache(), time.Hour)) },
		write: func(key string) {
			assert.Must(0, client.Do(ctx, client.B().Set().Key(key).Value(text).Px(time.Hour).Build()).Error())
		},
	}
}

// BenchmarkLocalCache compares the local tier with rueidis's DoCache on 40,000 warm keys with a Zipf
// distribution. The two alternate in each iteration, and "speed" is the ratio of their median times.
func BenchmarkLocalCache(b *testing.B) {
	addr := startNode(b, servers.Redis88).Addr()
	text, profile := strings.Repeat("v", 100), flatProfile{42, "Ada Lovelace", "ada@example.com", "enterprise", true}
	withInvalidation := fieldcache.WithInvalidation("rediskit:") // rueidis always receives invalidations.
	newStringClients := func(b *testing.B, options ...fieldcache.Option) [2]localClient {
		return [2]localClient{
			newRediskitLocalClient(b, addr, fieldcache.String(), text, options...),
			newRueidisLocalClient(b, addr, text, func(result rueidis.RedisResult) { assert.Must(result.ToString()) }),
		}
	}
	b.Run("string", func(b *testing.B) { compareLocalClients(b, newStringClients(b, withInvalidation), 0) })
	b.Run("flat JSON", func(b *testing.B) {
		compareLocalClients(b, [2]localClient{
			newRediskitLocalClient(b, addr, fieldcache.JSON[flatProfile](), profile, withInvalidation),
			newRueidisLocalClient(b, addr, string(assert.Must(json.Marshal(profile))), func(result rueidis.RedisResult) {
				assert.Must(0, json.Unmarshal(assert.Must(result.AsBytes()), new(flatProfile)))
			}),
		}, 0)
	})
	b.Run("1% writes", func(b *testing.B) { compareLocalClients(b, newStringClients(b, withInvalidation), 100) })
	b.Run("1% writes without WithInvalidation", func(b *testing.B) { compareLocalClients(b, newStringClients(b), 100) })
}

// compareLocalClients makes one call in writeInterval a write, or none if that is 0.
func compareLocalClients(b *testing.B, clients [2]localClient, writeInterval int) {
	const keyCount, callsPerIteration, warmUpCallers = 40_000, 64_000, 200
	var keys [2][keyCount]string
	for side, prefix := range []string{"rediskit:", "rueidis0:"} {
		for i := range keys[side] {
			keys[side][i] = prefix + strconv.Itoa(i)
		}
		for _, call := range []func(string){clients[side].write, clients[side].read, clients[side].read} {
			assert.RunConcurrently(b, warmUpCallers, func(caller int) {
				for i := caller; i < keyCount; i += warmUpCallers {
					call(keys[side][i])
				}
			})
		}
	}
	zipf, indexes := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 1, keyCount-1), make([]uint64, callsPerIteration)
	for _, callerCount := range []int{1, 64} {
		b.Run(fmt.Sprint(callerCount, " callers"), func(b *testing.B) {
			var durations [2][]time.Duration
			for b.Loop() {
				for i := range indexes {
					indexes[i] = zipf.Uint64()
				}
				for side, client := range clients {
					startedAt, callsPerCaller := time.Now(), callsPerIteration/callerCount
					assert.RunConcurrently(b, callerCount, func(caller int) {
						for i, index := range indexes[caller*callsPerCaller:][:callsPerCaller] {
							if writeInterval > 0 && (i+caller)%writeInterval == 0 {
								client.write(keys[side][index])
							} else {
								client.read(keys[side][index])
							}
						}
					})
					durations[side] = append(durations[side], time.Since(startedAt))
				}
			}
			var nanosPerCall [2]float64
			for side := range durations {
				slices.Sort(durations[side])
				nanosPerCall[side] = float64(durations[side][len(durations[side])/2]) / callsPerIteration
			}
			b.ReportMetric(nanosPerCall[0], "ns/op")
			b.ReportMetric(nanosPerCall[1], "rueidis-ns/op")
			b.ReportMetric(nanosPerCall[1]/nanosPerCall[0], "speed")
		})
	}
}

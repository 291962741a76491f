package main

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/versioncheck"
)

// handles are the handles of one service, all on one client.
type handles struct {
	hash, bounded, withFieldExpiry *counter.Hash
	hourly, daily                  *counter.Quota
	cart                           *counter.Cart
	cache                          *fieldcache.Cache
	fixed, sliding                 *fieldcache.Field[string] // both are the field "f"
	secondField                    *fieldcache.Field[string] // the field "g"
	records                        *packed.Store[record]
	players                        *packed.Store[player]
	array                          *packed.Array[int64]
	initializer                    *initkeys.Initializer
	checker                        *versioncheck.Checker
	flag                           *versioncheck.Flag

	// These are the field "f" in a Cache with WithKeyTTL, which emulates field TTLs on Redis 7.2.
	fixedWithKeyTTL, slidingWithKeyTTL *fieldcache.Field[string]
}

// limit is every quota's limit and every cart's maximum quantity. No run reaches it.
const (
	limit     = 1_000_000_000_000
	limitText = "1000000000000"
)

type record struct {
	A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P uint8 `packed:"u8"`
}

type player struct {
	Level  uint8  `packed:"u8"`
	Coins  uint64 `packed:"u40"`
	Streak uint16 `packed:"u16"`
}

var (
	playerLayout = assert.Must(packed.NewLayout[player]())
	coins        = assert.Must(packed.NewField[uint64](playerLayout, "Coins"))
)

// In noonZone the program starts at noon, so no daily quota resets during a run.
var (
	midnight = time.Now().Truncate(time.Hour).Add(12 * time.Hour)
	noonZone = time.FixedZone("noon", (12-midnight.Add(-12*time.Hour).UTC().Hour())*3600)
)

func newHandles(rdb redis.UniversalClient) *handles {
	cache, checker := assert.Must(fieldcache.New(rdb)), assert.Must(versioncheck.New(rdb))
	newField := func(name string, policy fieldcache.Policy) *fieldcache.Field[string] {
		return assert.Must(fieldcache.NewField(cache, name, fieldcache.String(), policy))
	}
	keyTTLCache := assert.Must(fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour)))
	return &handles{
		hash:            assert.Must(counter.New(rdb)),
		bounded:         assert.Must(counter.New(rdb, counter.WithBounds(0, 1e9), counter.WithExpiry(counter.Window(time.Hour)))),
		withFieldExpiry: assert.Must(counter.New(rdb, counter.WithFieldExpiry(counter.Window(time.Hour)))),
		hourly:          assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour))),
		daily:           assert.Must(counter.NewQuota(rdb, counter.Daily(noonZone))),
		cart: assert.Must(counter.NewCart(rdb,
			counter.WithMaxQuantity(limit), counter.WithMaxLines(100), counter.WithExpiry(counter.Idle(time.Hour)))),
		cache:       cache,
		fixed:       newField("f", fieldcache.Fixed(time.Hour)),
		sliding:     newField("f", fieldcache.Sliding(time.Hour)),
		secondField: newField("g", fieldcache.Fixed(time.Hour)),
		records:     assert.Must(packed.New(rdb, assert.Must(packed.NewLayout[record]()))),
		players:     assert.Must(packed.New(rdb, playerLayout)),
		array:       assert.Must(packed.NewArray[int64](rdb, "u40", 10)),
		initializer: assert.Must(initkeys.New(rdb)),
		checker:     checker,
		flag:        assert.Must(checker.Flag("sliding", versioncheck.HGetEx)),

		fixedWithKeyTTL:   assert.Must(fieldcache.NewField(keyTTLCache, "f", fieldcache.String(), fieldcache.Fixed(time.Hour))),
		slidingWithKeyTTL: assert.Must(fieldcache.NewField(keyTTLCache, "f", fieldcache.String(), fieldcache.Sliding(time.Hour))),
	}
}

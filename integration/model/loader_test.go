package model

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/versioncheck"
)

// noState is the state of the loader's model, in which each call checks itself: it must not
// return a version of the source that was invalidated before the call began.
type noState struct{}

// sourceRow is the value of one key in the source, which is a version number.
type sourceRow struct {
	version atomic.Int64
	// mu serializes the updates of the row.
	mu                 sync.Mutex
	oldestValidVersion atomic.Int64
	// firstFailedSet is the first version whose Set failed, or zero. That Set may still arrive,
	// after any later invalidation.
	firstFailedSet int64
}

type loaderHandles struct {
	// Each cache simulates a process. The second refreshes every value that the first stored.
	caches [2]*fieldcache.Cache
	fields [2]*fieldcache.Field[int64]
	// source maps a key to its *sourceRow.
	source   *sync.Map
	direct   redis.UniversalClient
	newCache func() *fieldcache.Cache
}

func (h loaderHandles) getRow(key string) *sourceRow {
	row, _ := h.source.LoadOrStore(key, new(sourceRow))
	return row.(*sourceRow)
}

func (h loaderHandles) loadVersions(_ context.Context, keys []string) (map[string]int64, error) {
	versions := map[string]int64{}
	for _, key := range keys {
		versions[key] = h.getRow(key).version.Load()
	}
	time.Sleep(time.Millisecond)
	return versions, nil
}

// newFreshnessCall returns a call whose result is the stale versions that read returned.
func (h loaderHandles) newFreshnessCall(keys []string, read func(context.Context) (map[string]int64, error)) call[noState] {
	return newAtomicCall(formatArguments(keys),
		func(ctx context.Context) (stale []int64, err error) {
			oldestValid := map[string]int64{}
			for _, key := range keys {
				oldestValid[key] = h.getRow(key).oldestValidVersion.Load()
			}
			// A lease that arrives late has no load, and does not expire while the server's clock is frozen.
			ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			versions, err := read(ctx)
			for key, version := range versions {
				if version < oldestValid[key] {
					stale = append(stale, version)
				}
			}
			if len(stale) > 0 {
				return stale, nil // An error would hide the stale part of a partial result.
			}
			return nil, err
		},
		func(*noState) ([]int64, error) { return nil, nil })
}

func (h loaderHandles) newGetOrLoadCall(gen generator) call[noState] {
	_, key := gen.sampleKey()
	f := h.fields[gen.IntN(2)]
	return h.newFreshnessCall([]string{key}, func(ctx context.Context) (map[string]int64, error) {
		version, err := f.GetOrLoad(ctx, key, func(ctx context.Context) (int64, error) {
			versions, err := h.loadVersions(ctx, []string{key})
			return versions[key], err
		})
		if err != nil {
			return nil, err
		}
		return map[string]int64{key: version}, nil
	})
}

func (h loaderHandles) newGetOrLoadManyCall(gen generator) call[noState] {
	f := h.fields[gen.IntN(2)]
	return h.newFreshnessCall(gen.listKeys(), func(ctx context.Context) (map[string]int64, error) {
		return f.GetOrLoadMany(ctx, gen.listKeys(), h.loadVersions)
	})
}

// newShutdownCall starts loads in a new Cache, and shuts it down while they may be running.
func (h loaderHandles) newShutdownCall(gen generator) call[noState] {
	c, timeout := h.newCache(), time.Millisecond<<gen.IntN(8)
	f := newLoaderField(c, 1)
	return h.newFreshnessCall(gen.listKeys(), func(ctx context.Context) (map[string]int64, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		versions, err := f.GetOrLoadMany(ctx, gen.listKeys(), h.loadVersions)
		return versions, cmp.Or(err, c.Shutdown(ctx))
	})
}

// newExpiryCall deletes a value or a lease as its expiry would, whether native or emulated.
func (h loaderHandles) newExpiryCall(gen generator) call[noState] {
	keyIndex, key := gen.sampleKey()
	field := []string{"f", fieldcache.ReservedPrefix + "f"}[gen.IntN(2)]
	return newErrorOnlyCall(formatArguments(keyIndex, field),
		func(ctx context.Context) error { return h.direct.HDel(context.WithoutCancel(ctx), key, field).Err() },
		func(*noState) error { return nil })
}

func (h loaderHandles) newInvalidationCall(gen generator) call[noState] {
	keyIndex, key := gen.sampleKey()
	process, method := gen.IntN(2), []string{"Delete", "GetAndDelete", "Set", "Clear"}[gen.IntN(4)]
	return newErrorOnlyCall(formatArguments(keyIndex, method), func(ctx context.Context) (err error) {
		row := h.getRow(key)
		row.mu.Lock()
		defer row.mu.Unlock()
		version := row.version.Add(1)
		switch method {
		case "Delete":
			err = h.fields[process].Delete(ctx, key)
		case "GetAndDelete":
			err = assert.GetError2(h.fields[process].GetAndDelete(ctx, key))
		case "Set":
			if err = h.fields[process].Set(ctx, key, version); err != nil {
				row.firstFailedSet = cmp.Or(row.firstFailedSet, version)
			}
		default:
			err = h.caches[process].Clear(ctx, key)
		}
		if err == nil {
			row.oldestValidVersion.Store(cmp.Or(row.firstFailedSet, version))
		}
		return err
	}, func(*noState) error { return nil })
}

func newLoaderField(c *fieldcache.Cache, process int) *fieldcache.Field[int64] {
	if process == 0 {
		return assert.Must(fieldcache.NewField(c, "f", fieldcache.Int64(), fieldcache.Fixed(time.Hour)))
	}
	return assert.Must(fieldcache.NewField(c, "f", fieldcache.Int64(), fieldcache.Fixed(5*time.Hour), fieldcache.WithRefreshAhead(2*time.Hour)))
}

var loaderSpec = newLoaderSpec()

func newLoaderSpec(opts ...fieldcache.Option) modelSpec[loaderHandles, noState] {
	return modelSpec[loaderHandles, noState]{
		newHandles: func(rdb, direct redis.UniversalClient) loaderHandles {
			h := loaderHandles{source: new(sync.Map), direct: direct}
			checker := fieldcache.WithChecker(assert.Must(versioncheck.New(rdb)))
			h.newCache = func() *fieldcache.Cache {
				return assert.Must(fieldcache.New(rdb, append([]fieldcache.Option{checker}, opts...)...))
			}
			for process := range h.caches {
				h.caches[process] = h.newCache()
				h.fields[process] = newLoaderField(h.caches[process], process)
			}
			return h
		},
		finalReads: func(h loaderHandles, gen generator) []call[noState] {
			return []call[noState]{h.newFreshnessCall(gen.listKeys(), func(ctx context.Context) (map[string]int64, error) {
				results, err := h.fields[0].GetMany(context.WithoutCancel(ctx), gen.listKeys())
				versions := map[string]int64{}
				for i, result := range results {
					if result.Found {
						versions[gen.getKey(i)] = result.Value
					}
				}
				return versions, err
			})}
		},
		operations: map[string]func(loaderHandles, generator) call[noState]{
			"Field.GetOrLoad":                  loaderHandles.newGetOrLoadCall,
			"Field.GetOrLoadMany":              loaderHandles.newGetOrLoadManyCall,
			"Cache.Shutdown":                   loaderHandles.newShutdownCall,
			"a value or its lease expires":     loaderHandles.newExpiryCall,
			"update the source and invalidate": loaderHandles.newInvalidationCall,
		},
	}
}

func TestModel_Loader_WithKeyTTL(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis72, servers.Redis88} {
		t.Run(release.String(), func(t *testing.T) {
			t.Parallel()
			newLoaderSpec(fieldcache.WithKeyTTL(time.Hour)).run(t, newProxyTarget(startServer(t, servers.Network{}, release).Addr()))
		})
	}
}

package fieldcache

import (
	"context"
	"errors"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/loadgroup"
)

var errNilLoader = fail.Invalid("load must not be nil")

// GetOrLoad returns the field's value. On a miss, or if the stored value does not decode, one
// caller across all processes runs load and stores the result, while the others wait. Each
// caller gets its own copy.
//
// The result is not stored if the field is written or deleted during the load, and callers that
// arrive after that change never receive it. A value that cannot be stored, as on a server at
// maxmemory, is still returned. One that encodes but does not decode is ErrCorrupt.
//
// load runs on another goroutine with the values of ctx, and continues after its callers have
// returned; see [WithLease] and [Cache.Shutdown] for the limits. Its error, or a [*PanicError],
// goes to the callers that wait in this Cache, and is not cached, except ErrNotFound with
// [WithNotFoundTTL]. If load fails after ctx has ended, another caller loads instead.
//
// GetOrLoad returns ErrInvalid if load is nil, or if ctx is from a loader that is loading the
// same key and field.
func (f *Field[V]) GetOrLoad(ctx context.Context, key string, load func(context.Context) (V, error)) (v V, err error) {
	if f.local != nil && load != nil {
		if hit := f.getUnreportedLocalHit(ctx, key); hit != nil {
			return *hit, nil
		}
	}
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.GetOrLoad", key, f.name)
	defer span.End(&err)
	if load == nil {
		return v, errNilLoader
	}
	readCtx, cancel := f.withOutageTimeout(ctx)
	stored, err := f.readThroughLocal(readCtx, key, f.getLoaderReadMode())
	cancel()

	v, state, item, err := f.classifyRead(ctx, key, stored, err)
	switch {
	case err != nil || state == readFresh:
		return v, err
	case state == readNotFound:
		return v, rediskit.ErrNotFound
	case state == readDue:
		f.startRefresh(ctx, []loadgroup.Item{item}, f.adaptLoader(load))
		return v, nil
	}
	err = f.loadOrWait(ctx, []loadgroup.Item{item}, f.adaptLoader(load), func(_ string, result loadResult[V]) error {
		if v = result.value; result.isLoaderErr {
			f.cache.engine.Record(ctx, markCallbackFailed)
		}
		return result.err
	})
	return v, err
}

// GetOrLoadMany is [Field.GetOrLoad] for many keys, in a fixed number of round trips to each
// server for every 10,000 keys. It calls load once with the missing keys that no other caller is
// loading, and waits for the rest. It calls load again, possibly concurrently, for keys that it
// takes over, refreshes, loads without Redis, or that are on a slow server.
//
// If load returns nil or ErrNotFound, the keys that its map omits are not found, and are omitted
// from the result. If it returns another error, even one that [errors.Join] has combined with
// ErrNotFound, the omitted keys have failed, and the values in its map are still stored. After
// any error for any key, GetOrLoadMany returns the first together with all values that it has.
//
// It returns ErrInvalid if load is nil, or for more than 100,000 keys.
func (f *Field[V]) GetOrLoadMany(ctx context.Context, keys []string, load func(ctx context.Context, missing []string) (map[string]V, error)) (values map[string]V, err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.GetOrLoadMany", "", f.name)
	defer span.End(&err)
	if load == nil {
		return nil, errNilLoader
	}
	if err := f.checkKeyCount(len(keys)); err != nil {
		return nil, err
	}
	keys = removeDuplicateKeys(keys)
	readCtx, cancel := f.withOutageTimeout(ctx)
	reads := f.readEachThroughLocal(readCtx, keys, f.getLoaderReadMode())
	cancel()

	var (
		missing, due []loadgroup.Item
		firstErr     error
	)
	recordError := func(key string, err error) {
		if firstErr == nil && err != nil {
			span.Key, firstErr = key, err
		}
	}
	values = make(map[string]V, len(keys))
	for i, key := range keys {
		switch v, state, item, err := f.classifyRead(ctx, key, reads[i].value, reads[i].err); {
		case err != nil:
			recordError(key, err)
		case state == readFresh:
			values[key] = v
		case state == readDue:
			values[key], due = v, append(due, item)
		case state == readMissing:
			missing = append(missing, item)
		}
	}
	if len(due) > 0 {
		f.startRefresh(ctx, due, f.adaptBatchLoader(due, load))
	}
	if len(missing) == 0 {
		return values, firstErr
	}
	err = f.loadOrWait(ctx, missing, f.adaptBatchLoader(missing, load), func(key string, result loadResult[V]) error {
		if result.hasValue {
			values[key] = result.value
		}
		if firstErr == nil && result.isLoaderErr {
			f.cache.engine.Record(ctx, markCallbackFailed)
		}
		if !result.isNotFound {
			recordError(key, result.err)
		}
		return nil
	})
	recordError("", err)
	return values, firstErr
}

func removeDuplicateKeys(keys []string) []string {
	unique, seen := make([]string, 0, len(keys)), make(map[string]bool, len(keys))
	for _, key := range keys {
		if !seen[key] {
			unique, seen[key] = append(unique, key), true
		}
	}
	return unique
}

func (f *fieldSpec) getLoaderReadMode() readMode {
	if f.refreshMillis > 0 {
		return readWithTTL
	}
	return f.getDefaultReadMode()
}

func (f *fieldSpec) withOutageTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if f.outageTimeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, f.outageTimeout)
}

// readState is what the first read of a key requires next.
type readState uint8

const (
	// readFresh is a hit that needs nothing more.
	readFresh readState = iota
	// readDue is a hit inside the refresh window.
	readDue
	// readMissing needs a load.
	readMissing
	// readNotFound is a not-found marker, which only a read through the local tier reports.
	readNotFound
)

// classifyRead interprets the first read of key. v is set for readFresh and readDue, and item
// for readDue and readMissing.
func (f *Field[V]) classifyRead(ctx context.Context, key string, stored storedValue, readErr error) (v V, state readState, item loadgroup.Item, err error) {
	if readErr != nil {
		if !f.shouldBypassRedis(ctx, readErr) {
			return v, readMissing, item, readErr
		}
		f.emit(ctx, Outage, key, readErr)
		return v, readMissing, loadgroup.Item{Key: key, Bypass: true}, nil
	}
	v, isHit, _ := f.decodeAndReport(ctx, key, stored) // A corrupt value is reported and reloaded.
	switch {
	case isHit && !f.isRefreshDue(stored.ttl):
		return v, readFresh, item, nil
	case isHit:
		return v, readDue, newRefreshItem(key, stored.text, stored.ttl.Remaining), nil
	case stored.hasNotFoundMarker():
		return v, readNotFound, item, nil
	case stored.found:
		return v, readMissing, loadgroup.Item{Key: key, Replaces: computeDigest(stored.text)}, nil
	}
	return v, readMissing, loadgroup.Item{Key: key}, nil
}

// shouldBypassRedis reports whether to call the loader although Redis failed with err: always at
// maxmemory, and in any outage with WithLoadOnOutage. An error that is neither a reply nor this
// library's counts as an outage, because a Limiter or a hook can return any error.
func (f *fieldSpec) shouldBypassRedis(ctx context.Context, err error) bool {
	switch {
	case ctx.Err() != nil:
		return false
	case goredis.IsOutOfMemory(err):
		return true
	case f.outageTimeout == 0:
		return false
	case goredis.IsReply(err):
		return goredis.IsRetryable(err)
	}
	return !errors.Is(err, rediskit.ErrInvalid) && !errors.Is(err, rediskit.ErrUnsupported) && !errors.Is(err, rediskit.ErrDenied)
}

// loadResult is the outcome of loading one key. It has both a value and an error if a batch
// loader returned both.
type loadResult[V any] struct {
	value                             V
	hasValue, isNotFound, isLoaderErr bool
	err                               error
}

// loadOrWait passes the result of each item to visit, and stops at the first error that visit
// returns. It repeats an item after an outage, or if another caller's value does not decode.
// It overwrites items.
func (f *Field[V]) loadOrWait(ctx context.Context, items []loadgroup.Item, load loadFunc, visit func(key string, result loadResult[V]) error) error {
	request := f.newLoadRequest(load)
	f.assignShards(ctx, items)
	for len(items) > 0 {
		results, err := f.cache.loads.Load(ctx, request, items)
		if err != nil {
			return err
		}
		retries := items[:0]
		for i, item := range items {
			result := loadResult[V]{isNotFound: results[i].Kind == loadgroup.NotFound, err: exportPanicError(results[i].Err)}
			switch results[i].Kind {
			case loadgroup.OwnValue:
				result.value, _ = results[i].Decoded.(V) // The assertion fails for a nil interface value.
				result.hasValue, result.isLoaderErr = true, result.err != nil
			case loadgroup.SharedValue:
				if result.value, err = f.decode(results[i].Encoded); err != nil {
					f.emit(ctx, Corrupt, item.Key, err)
					item.Replaces = computeDigest(results[i].Encoded)
					retries = append(retries, item)
					continue
				}
				result.hasValue = true
			case loadgroup.StoreFailed:
				if f.shouldBypassRedis(ctx, result.err) {
					f.emit(ctx, Outage, item.Key, result.err)
					item.Bypass = true
					retries = append(retries, item)
					continue
				}
			case loadgroup.Failed:
				result.isLoaderErr = true
			case loadgroup.NotFound, loadgroup.Canceled:
			}
			if err := visit(item.Key, result); err != nil {
				return err
			}
		}
		items = retries
	}
	return nil
}

// assignShards sets Item.Shard. A single item needs no grouping.
func (f *fieldSpec) assignShards(ctx context.Context, items []loadgroup.Item) {
	if len(items) == 1 {
		return
	}
	ctx, cancel := f.withOutageTimeout(ctx)
	defer cancel()
	for i := range items {
		if !items[i].Bypass {
			items[i].Shard = f.cache.engine.GetShardAddr(ctx, items[i].Key)
		}
	}
}

func (f *Field[V]) newLoadRequest(load loadFunc) loadgroup.Request {
	request := loadgroup.Request{
		Field: f.name, Store: leaseStore[V]{f}, Load: load, OutageTimeout: f.outageTimeout,
		LeaseDuration: time.Duration(f.leaseMillis) * time.Millisecond,
		NotFoundTTL:   time.Duration(f.notFoundMillis) * time.Millisecond,
	}
	if f.cache.observer != nil {
		request.Observe = f.emitLoadEvent
	}
	return request
}

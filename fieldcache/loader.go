package fieldcache

import (
	"context"
	"slices"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/loadgroup"
)

// loadFunc is a user's loader, adapted to [loadgroup.Request.Load].
type loadFunc = func(ctx context.Context, keys []string) ([]loadgroup.Value, error)

func (f *Field[V]) adaptLoader(load func(context.Context) (V, error)) loadFunc {
	return func(ctx context.Context, _ []string) ([]loadgroup.Value, error) {
		f.cache.engine.Record(ctx, countLoad)
		v, err := load(ctx)
		if err != nil {
			return nil, err
		}
		return []loadgroup.Value{f.encodeLoadedValue(v)}, nil
	}
}

// adaptBatchLoader passes load its keys in the order of items. loadgroup orders them by shard.
func (f *Field[V]) adaptBatchLoader(items []loadgroup.Item, load func(context.Context, []string) (map[string]V, error)) loadFunc {
	indexes := make(map[string]int, len(items))
	for i, item := range items {
		indexes[item.Key] = i
	}
	return func(ctx context.Context, keys []string) ([]loadgroup.Value, error) {
		f.cache.engine.Record(ctx, countLoad)
		orderedKeys := slices.Clone(keys)
		slices.SortFunc(orderedKeys, func(a, b string) int { return indexes[a] - indexes[b] })
		loaded, err := load(ctx, orderedKeys)
		values := make([]loadgroup.Value, len(keys))
		for i, key := range keys {
			if v, found := loaded[key]; found {
				values[i] = f.encodeLoadedValue(v)
			}
		}
		if err != nil && (len(keys) > 1 || joinsOtherFailure(err)) {
			err = newBatchError(err, keys)
		}
		return values, err
	}
}

func countLoad(result *rediskit.CallResult) { result.Loads++ }

func markCallbackFailed(result *rediskit.CallResult) { result.CallbackFailed = true }

// encodeLoadedValue prepares v to be stored. It decodes the result again, so that a miss returns
// the same value as a later hit.
func (f *Field[V]) encodeLoadedValue(v V) loadgroup.Value {
	text, err := f.encode(v)
	if err != nil {
		return loadgroup.Value{IsFound: true, Decoded: v, FillErr: err}
	}
	decoded, err := f.decode(text)
	if err != nil {
		return loadgroup.Value{IsFound: true, Err: err, FillErr: err}
	}
	ttlMillis, err := f.getTTLMillis(v)
	return loadgroup.Value{
		IsFound: true, Decoded: decoded, Encoded: text, IsEncoded: true,
		TTL: time.Duration(ttlMillis) * time.Millisecond, FillErr: err,
	}
}

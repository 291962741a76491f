package fieldcache_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

func TestWithLocalTTL_ReadWithinMillisecondDoesNotExtendDeadline(t *testing.T) {
	runLocalInBubble(t, func(t *testing.T, _ *redistest.Server, newProcess func(...fieldcache.Option) *fieldcache.Cache) {
		f := newStringField(newProcess(), "f", fieldcache.Fixed(time.Second), localHour)
		assert.NoError(t, f.Set(t.Context(), "k", "v"))
		time.Sleep(900 * time.Microsecond)
		assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit("v"))
		time.Sleep(time.Second - 2*time.Millisecond)
		for range 30 {
			assert.Equal(t, mustGet(f.Get(t.Context(), "k")), mustGet(f.Peek(t.Context(), "k")))
			time.Sleep(100 * time.Microsecond)
		}
	})
}

func TestField_GetOrLoadMany_JoinedFailureIsNotCachedAsNotFound(t *testing.T) {
	_, _, cache := startServer(t)
	f := newStringField(cache, "f", fixedHour, fieldcache.WithNotFoundTTL(time.Hour))
	loadWithError := func(keys []string, err error) (map[string]string, error) {
		return f.GetOrLoadMany(t.Context(), keys, func(context.Context, []string) (map[string]string, error) {
			return map[string]string{keys[0]: "v"}, err
		})
	}
	notFound := fmt.Errorf("%w: %w", rediskit.ErrNotFound, fs.ErrNotExist)
	failure := &fs.PathError{Op: "open", Path: "c", Err: errSource}

	values, err := loadWithError([]string{"a", "b", "c"}, fmt.Errorf("query: %w", errors.Join(notFound, failure)))
	assert.Equal(t, values, map[string]string{"a": "v"})
	assert.ErrorIs(t, err, errSource)
	assert.True(t, errors.As(err, new(*fs.PathError)), "error %v does not wrap the loader's", err)
	assert.True(t, !errors.Is(err, rediskit.ErrNotFound), "error %v matches ErrNotFound", err)
	assert.Equal(t, assert.Must(getOrLoadValue(t.Context(), f, "c", "v")), "v")

	assert.Equal(t, assert.Must(loadWithError([]string{"d", "e", "f"}, errors.Join(notFound, notFound))), map[string]string{"d": "v"})
	assert.ErrorIs(t, assert.GetError(getOrLoadValue(t.Context(), f, "e", "v")), rediskit.ErrNotFound)
}

func TestField_Modify_ReadsPrimary(t *testing.T) {
	primary, laggingReplica := redistest.Start(t), redistest.Start(t)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{ReadOnly: true, ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: primary.Addr()}, {Addr: laggingReplica.Addr()}}}}, nil
	}})
	t.Cleanup(func() { _ = rdb.Close() })
	f := newStringField(assert.Must(fieldcache.New(rdb)), "f", fixedHour)
	assert.NoError(t, f.Set(t.Context(), "k", "v"))
	assert.Equal(t, mustGet(f.Get(t.Context(), "k")), miss)

	actual, err := f.Modify(t.Context(), "k", func(current string, found bool) (string, error) {
		if !found {
			return "", rediskit.ErrNotFound
		}
		return current + "!", nil
	})
	assert.NoError(t, err)
	assert.Equal(t, actual, "v!")
}

type panicOnceCodec struct{ countingCodec[string] }

func (c *panicOnceCodec) Decode(text string) (string, error) {
	if c.decodeCount.Add(1) == 1 {
		panic("first Decode")
	}
	return text, nil
}

func TestWithLocalTTL_CodecPanicInSharedReadAffectsOnlyItsCaller(t *testing.T) {
	runLocalInBubble(t, func(t *testing.T, server *redistest.Server, newProcess func(...fieldcache.Option) *fieldcache.Cache) {
		codec := &panicOnceCodec{countingCodec[string]{Codec: fieldcache.String()}}
		f := assert.Must(fieldcache.NewField(newProcess(), "f", codec, fixedHour, localHour))
		assert.NoError(t, f.Set(t.Context(), "k", "v"))
		server.SetLatency(100 * time.Millisecond)
		var recovered any
		go func() {
			defer func() { recovered = recover() }()
			_, _, _ = f.Get(t.Context(), "k")
		}()
		synctest.Wait()
		assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit("v"))
		synctest.Wait()
		assert.Equal(t, recovered, any("first Decode"))
	})
}

func TestField_GetOrLoad_DowngradeDuringLoadStoresEmulatedValue(t *testing.T) {
	server, rdb, _ := startServer(t)
	f := newStringField(assert.Must(fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Minute))), "f", fixedHour, localHour)
	assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "k", func(context.Context) (string, error) {
		server.PoseAs(redistest.Redis72)
		return "v", nil
	})), "v")
	assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "k", returnValue("v"))), "v")
	value, deadline := parseHeader(rdb.HGet(t.Context(), "k", "f").Val())
	assert.True(t, value == "v" && deadline > 0, "the stored value is %q with deadline %d", value, deadline)
	assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit("v"))
}

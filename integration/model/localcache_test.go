package model

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// localSpec checks the local tier. Its reads are not linearizable, so it does not use Porcupine.
// A read must not return a value that was overwritten before the read began by a write on the
// same client, or more than localTTL before by a write on another client.
type localSpec struct{ localTTL time.Duration }

const (
	localCallsPerCaller = 40
	// Only some callers write, so that most reads can be local hits.
	localWriterCount = 2
	never            = time.Duration(math.MaxInt64 / 2)
)

// localEvent is a read or a write of one key. The value 0 is a miss or a delete.
type localEvent struct {
	key              int
	value            int64
	start, end       time.Duration
	isOutcomeUnknown bool
	// allowedLag is how long after a write has returned a read may still miss it.
	allowedLag time.Duration
}

type localHistory struct {
	mu            sync.Mutex
	reads, writes []localEvent
}

// getAppliedBy returns a time by which write was applied. An unknown outcome is resolved only by
// a read of its value.
func (h *localHistory) getAppliedBy(write localEvent) time.Duration {
	if !write.isOutcomeUnknown {
		return write.end
	}
	appliedBy := never
	for _, read := range h.reads {
		if write.value != 0 && read.value == write.value {
			appliedBy = min(appliedBy, max(read.end, write.end))
		}
	}
	return appliedBy
}

// isLegal reports whether some write that read may observe has its value.
func (h *localHistory) isLegal(read localEvent) bool {
	initialState := localEvent{key: read.key, start: -1, end: -1}
	return slices.ContainsFunc(append(h.writes, initialState), func(source localEvent) bool {
		if source.key != read.key || source.value != read.value || source.start > read.end {
			return false
		}
		sourceAppliedBy := h.getAppliedBy(source)
		return !slices.ContainsFunc(h.writes, func(later localEvent) bool {
			return later.key == read.key && later.start > sourceAppliedBy && h.getAppliedBy(later)+later.allowedLag < read.start
		})
	})
}

func (localSpec) listOperations() []string { return nil }

func (spec localSpec) run(t *testing.T, newClient target) {
	defer assert.RecoverMust(t)
	rdb, proxies := newClient(t)
	otherClient, _ := newClient(t)
	var localHitCount, nextValue atomic.Int64
	countLocalHits := fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) {
		if event.Kind == fieldcache.LocalHit {
			localHitCount.Add(1)
		}
	})
	// The first two fields are on different Caches of rdb.
	var fields []*fieldcache.Field[int64]
	for _, cache := range []*fieldcache.Cache{
		assert.Must(fieldcache.New(rdb, countLocalHits)), assert.Must(fieldcache.New(rdb)), assert.Must(fieldcache.New(otherClient)),
	} {
		field := assert.Must(fieldcache.NewField(cache, "f", fieldcache.Int64(), fieldcache.Fixed(time.Hour), fieldcache.WithLocalTTL(spec.localTTL)))
		assert.NoError(t, assert.GetError2(field.Peek(t.Context(), "model:probe"))) // It probes the server before the faults begin.
		fields = append(fields, field)
	}

	for round := range uint64(*rounds) {
		var history localHistory
		startedAt, prefix := time.Now(), "model:"+cryptorand.Text()[:12]+":"
		// A write with an unknown outcome disables caching of its key, so every other round has no faults.
		if round%2 == 1 {
			proxies.setRule(newFaultRule(*seed<<32 + round))
		}
		assert.RunConcurrently(t, callerCount, func(caller int) {
			gen := generator{Rand: rand.New(rand.NewPCG(*seed<<32+round, uint64(caller))), prefix: prefix}
			for range localCallsPerCaller {
				time.Sleep(time.Duration(gen.sampleInRange(0, 500)) * time.Microsecond)
				ctx, cancel := withRandomCancellation(t.Context(), gen)
				isWrite := caller < localWriterCount && gen.sampleOneIn(3)
				start := time.Since(startedAt)
				events, err := spec.makeCall(ctx, fields, gen, isWrite, nextValue.Add(1))
				end := time.Since(startedAt)
				cancel()
				assert.True(t, err == nil || isInjectedFault(err), "no injected fault explains the error %v", err)
				history.mu.Lock()
				for _, event := range events {
					event.start, event.end, event.isOutcomeUnknown = start, end, errors.Is(err, rediskit.ErrOutcomeUnknown)
					if isWrite && (err == nil || event.isOutcomeUnknown) {
						history.writes = append(history.writes, event)
					} else if err == nil {
						history.reads = append(history.reads, event)
					}
				}
				history.mu.Unlock()
				if gen.sampleOneIn(20) {
					proxies.deliverDelayed()
				}
			}
		})
		proxies.setRule(nil)
		proxies.deliverDelayed()
		for _, read := range history.reads {
			if !history.isLegal(read) {
				t.Fatalf("round %d: stale read %+v; writes: %+v", round, read, history.writes)
			}
		}
	}
	assert.True(t, localHitCount.Load() > 0, "no read was a local hit")
}

// makeCall returns the call's events without their times.
func (spec localSpec) makeCall(ctx context.Context, fields []*fieldcache.Field[int64], gen generator, isWrite bool, value int64) (events []localEvent, err error) {
	k, key := gen.sampleKey()
	field := fields[gen.IntN(2)]
	if isWrite {
		write := localEvent{key: k, value: value}
		if gen.sampleOneIn(3) {
			field, write.allowedLag = fields[2], spec.localTTL
		}
		if gen.sampleOneIn(5) {
			write.value = 0
			return []localEvent{write}, field.Delete(ctx, key)
		}
		return []localEvent{write}, field.Set(ctx, key, value)
	}
	if gen.sampleOneIn(3) {
		results, err := field.GetMany(ctx, gen.listKeys())
		for k, result := range results {
			events = append(events, localEvent{key: k, value: result.Value})
		}
		return events, err
	}
	value, _, err = field.Get(ctx, key)
	return []localEvent{{key: k, value: value}}, err
}

func TestLocalHistory_IsLegal(t *testing.T) {
	for _, test := range []struct {
		overwrite localEvent
		readStart time.Duration
		expected  bool
	}{
		{localEvent{value: 2, start: 3, end: 6}, 5, true},
		{localEvent{value: 2, start: 3, end: 6}, 7, false},
		{localEvent{value: 2, start: 3, end: 6, allowedLag: 10}, 15, true},
		{localEvent{value: 2, start: 3, end: 6, allowedLag: 10}, 17, false},
		{localEvent{value: 2, start: 3, end: 6, isOutcomeUnknown: true}, 19, true},
		{localEvent{value: 2, start: 3, end: 6, isOutcomeUnknown: true}, 22, false},
	} {
		history := localHistory{writes: []localEvent{{value: 1, start: 1, end: 2}, test.overwrite}, reads: []localEvent{{value: 2, start: 20, end: 21}}}
		actual := history.isLegal(localEvent{value: 1, start: test.readStart, end: 30})
		assert.True(t, actual == test.expected, "isLegal is %t for %+v", actual, test)
	}
}

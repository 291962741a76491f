package conformance_test

import (
	"errors"
	"fmt"
	"go/token"
	"reflect"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

func TestDurations_BelowOneMillisecondAreInvalid(t *testing.T) {
	rdb, ctx := redistest.StartInMemory(t).NewClient(t), t.Context()
	cache, layout := assert.Must(fieldcache.New(rdb)), assert.Must(packed.NewLayout[scoreRecord]())
	field := func(p fieldcache.Policy, opts ...fieldcache.FieldOption) error {
		return assert.GetError(fieldcache.NewField(cache, "f", fieldcache.Int64(), p, opts...))
	}
	hour := fieldcache.Fixed(time.Hour)
	for name, use := range map[string]func(d time.Duration) error{
		"Quota Window": func(d time.Duration) error { return assert.GetError(counter.NewQuota(rdb, counter.Window(d))) },
		"Quota Idle":   func(d time.Duration) error { return assert.GetError(counter.NewQuota(rdb, counter.Idle(d))) },
		"Hash Window": func(d time.Duration) error {
			return assert.GetError(counter.New(rdb, counter.WithExpiry(counter.Window(d))))
		},
		"Cart Idle": func(d time.Duration) error {
			return assert.GetError(counter.NewCart(rdb, counter.WithExpiry(counter.Idle(d))))
		},
		"counter.WithReceiptWindow":  func(d time.Duration) error { return assert.GetError(counter.New(rdb, counter.WithReceiptWindow(d))) },
		"Fixed":                      func(d time.Duration) error { return field(fieldcache.Fixed(d)) },
		"Sliding":                    func(d time.Duration) error { return field(fieldcache.Sliding(d)) },
		"WithLease":                  func(d time.Duration) error { return field(hour, fieldcache.WithLease(d)) },
		"WithNotFoundTTL":            func(d time.Duration) error { return field(hour, fieldcache.WithNotFoundTTL(d)) },
		"WithLoadOnOutage":           func(d time.Duration) error { return field(hour, fieldcache.WithLoadOnOutage(d)) },
		"WithKeyTTL":                 func(d time.Duration) error { return assert.GetError(fieldcache.New(rdb, fieldcache.WithKeyTTL(d))) },
		"Expire":                     func(d time.Duration) error { return assert.GetError(cache.Expire(ctx, "k", d, fieldcache.Always, "f")) },
		"Audit":                      func(d time.Duration) error { return assert.GetError(cache.Audit(ctx, "k", d)) },
		"initkeys.WithReceiptWindow": func(d time.Duration) error { return assert.GetError(initkeys.New(rdb, initkeys.WithReceiptWindow(d))) },
		"Entry.WithTTL": func(d time.Duration) error {
			return assert.Must(initkeys.New(rdb)).Create(ctx, initkeys.String(d.String(), "v").WithTTL(d))
		},
		"packed.WithTTL": func(d time.Duration) error { return assert.GetError(packed.New(rdb, layout, packed.WithTTL(d))) },
		"packed.WithReceiptWindow": func(d time.Duration) error {
			return assert.GetError(packed.NewArray[uint8](rdb, "u4", 8, packed.WithReceiptWindow(d)))
		},
		"WithMaxAge": func(d time.Duration) error { return assert.GetError(versioncheck.New(rdb, versioncheck.WithMaxAge(d))) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, d := range []time.Duration{60, time.Millisecond - 1} {
				err := use(d)
				assert.ErrorIs(t, err, rediskit.ErrInvalid)
				assert.True(t, strings.Contains(fmt.Sprint(err), "unit"), "%v does not suggest a missing unit", err)
			}
			assert.NoError(t, use(time.Millisecond))
		})
	}
}

func TestOversizedInput_RejectedWithoutCopy(t *testing.T) {
	const mebibyte = 1 << 20
	// The pages are never written, so they use no physical memory.
	huge := unsafe.String(unsafe.SliceData(make([]byte, 600*mebibyte)), 600*mebibyte)
	rdb, ctx := redistest.StartInMemory(t).NewClient(t), t.Context()
	h, cart, initializer := assert.Must(counter.New(rdb)), assert.Must(counter.NewCart(rdb)), assert.Must(initkeys.New(rdb))
	quota, cache := assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour))), assert.Must(fieldcache.New(rdb))
	f := assert.Must(fieldcache.NewField(cache, "f", fieldcache.String(), fieldcache.Fixed(time.Hour)))

	// Each collection contains 1,000 distinct strings of about 1 MiB.
	var (
		names   []string
		entries []initkeys.Entry
		values  []fieldcache.Value
		deltas  = map[string]int64{}
	)
	for i := range 1000 {
		part := huge[:mebibyte+i]
		names, deltas[part] = append(names, part), 1
		entries = append(entries, initkeys.String(fmt.Sprint(i), part))
		values = append(values, f.Named(fmt.Sprint(i)).To(part))
	}
	calls := map[string]func() error{
		"Create":          func() error { return initializer.Create(ctx, entries...) },
		"CreateOnce":      func() error { return initializer.CreateOnce(ctx, "id", entries...) },
		"Inspect":         func() error { return assert.GetError(initializer.Inspect(ctx, names...)) },
		"Hash.AddAll":     func() error { return assert.GetError(h.AddAll(ctx, "k", deltas)) },
		"Hash.AddAllOnce": func() error { return assert.GetError(h.AddAllOnce(ctx, "k", deltas, "id")) },
		"Hash.AddOnce":    func() error { return assert.GetError(h.AddOnce(ctx, "k", huge, 1, "id")) },
		"Hash.Delete":     func() error { return assert.GetError(h.Delete(ctx, "k", names...)) },
		"Cart.AddOnce":    func() error { return assert.GetError(cart.AddOnce(ctx, "k", huge, 1, "id")) },
		"Quota.Refund":    func() error { return assert.GetError(quota.Refund(ctx, "k", counter.Ticket(huge))) },
		"Field.Set":       func() error { return f.Set(ctx, "k", huge) },
		"Field.Set name":  func() error { return f.Named(huge).Set(ctx, "k", "v") },
		"Field.Delete":    func() error { return f.Named(huge).Delete(ctx, "k") },
		"Cache.Write":     func() error { return cache.Write(ctx, "k", values...) },
		"Cache.Expire":    func() error { return assert.GetError(cache.Expire(ctx, "k", time.Hour, fieldcache.Always, names...)) },
		"Cache.Persist":   func() error { return assert.GetError(cache.Persist(ctx, "k", names...)) },
	}
	for _, c := range listCalls(rdb) {
		if c.name != "Quota.Refund" { // It needs a ticket for the key.
			calls[c.name+" key"] = func() error { return c.run(ctx, huge) }
		}
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			allocated, err := measureAllocatedMiB(call)
			assert.True(t, errors.Is(err, rediskit.ErrInvalid), "the error is not ErrInvalid")
			assert.True(t, allocated < 32, "the rejection allocated %d MiB", allocated)
		})
	}
}

func TestInitializer_Create_MaxFieldsCoversAllEntries(t *testing.T) {
	rdb, fields := redistest.StartInMemory(t).NewClient(t), map[string]int64{}
	for i := range initkeys.MaxFields/2 + 1 {
		fields[fmt.Sprint(i)] = 1
	}
	i, entries := assert.Must(initkeys.New(rdb)), []initkeys.Entry{initkeys.Counters("a", fields), initkeys.Counters("b", fields)}
	assert.ErrorIs(t, i.Create(t.Context(), entries...), rediskit.ErrInvalid)
	assert.ErrorIs(t, i.CreateOnce(t.Context(), "id", entries...), rediskit.ErrInvalid)
	assert.Equal(t, assert.Must(rdb.Exists(t.Context(), "a", "b").Result()), 0)
}

func TestHandles_HaveNoExportedFields(t *testing.T) {
	for _, handle := range []any{
		(*counter.Hash)(nil), (*counter.Quota)(nil), (*counter.Cart)(nil), (*fieldcache.Cache)(nil), (*fieldcache.Field[int64])(nil),
		(*initkeys.Initializer)(nil), (*packed.Store[scoreRecord])(nil), (*packed.Array[uint8])(nil), (*packed.Layout[scoreRecord])(nil),
		(*versioncheck.Checker)(nil), (*versioncheck.Flag)(nil),
	} {
		for _, field := range reflect.VisibleFields(reflect.TypeOf(handle).Elem()) {
			assert.True(t, !field.IsExported(), "%T has the exported field %s", handle, field.Name)
		}
	}
}

func TestOptions_CannotModifyHandle(t *testing.T) {
	for _, option := range []reflect.Type{
		reflect.TypeFor[counter.Option](), reflect.TypeFor[fieldcache.Option](), reflect.TypeFor[fieldcache.FieldOption](),
		reflect.TypeFor[initkeys.Option](), reflect.TypeFor[packed.Option](), reflect.TypeFor[versioncheck.Option](),
	} {
		if option.Kind() == reflect.Func {
			assert.True(t, !token.IsExported(option.In(0).Elem().Name()), "%v can modify a %v after construction", option, option.In(0))
		}
	}
}

func TestChecker_ZeroValueIsInvalid(t *testing.T) {
	var zero versioncheck.Checker
	assert.ErrorIs(t, assert.GetError(fieldcache.New(redistest.StartInMemory(t).NewClient(t), fieldcache.WithChecker(&zero))), rediskit.ErrInvalid)
	assert.ErrorIs(t, assert.GetError(zero.Report(t.Context())), rediskit.ErrInvalid)
	assert.ErrorIs(t, assert.GetError(zero.Refresh(t.Context())), rediskit.ErrInvalid)
	assert.ErrorIs(t, assert.GetError(zero.Supports(t.Context(), versioncheck.Scripts)), rediskit.ErrInvalid)
	assert.ErrorIs(t, zero.Require(t.Context(), versioncheck.Scripts), rediskit.ErrInvalid)
}

func TestNewLayout_RetiredFieldWithDefaultIsInvalid(t *testing.T) {
	type record struct {
		Level uint8 `packed:"u4"`
		_     uint8 `packed:"u4,retired,default=3"`
	}
	assert.ErrorIs(t, assert.GetError(packed.NewLayout[record]()), rediskit.ErrInvalid)
}

// The name of a receipt or of another auxiliary key contains the key twice, so a key that is
// within the 512 MiB request limit can produce a request that is not.
func TestOversizedInput_AuxiliaryKeysCountTowardLimit(t *testing.T) {
	const maxRequestBytes, keyBytes = 512 << 20, 200 << 20
	key := unsafe.String(unsafe.SliceData(make([]byte, keyBytes)), keyBytes)
	errIntercepted := errors.New("intercepted")
	rdb := redistest.StartInMemory(t).NewClient(t)
	var largestRequest atomic.Int64
	rdb.AddHook(commandHook(func(cmd redis.Cmder) error {
		size := int64(0)
		for _, arg := range cmd.Args() {
			text, _ := arg.(string)
			size += int64(len(text))
		}
		if size < keyBytes {
			return nil
		}
		largestRequest.Store(max(largestRequest.Load(), size))
		return errIntercepted
	}))
	for _, c := range listCalls(rdb) {
		t.Run(c.name, func(t *testing.T) {
			largestRequest.Store(0)
			allocated, err := measureAllocatedMiB(func() error { return c.run(t.Context(), key) })
			assert.True(t, largestRequest.Load() <= maxRequestBytes, "sent a request of %d MiB", largestRequest.Load()>>20)
			if c.kind == kindOnce || !errors.Is(err, errIntercepted) {
				assert.True(t, errors.Is(err, rediskit.ErrInvalid), "the error is not ErrInvalid")
			}
			if errors.Is(err, rediskit.ErrInvalid) {
				assert.True(t, allocated < 32, "the rejection allocated %d MiB", allocated)
			}
		})
	}
}

// measureAllocatedMiB returns the heap allocations of the process during call, and its error.
func measureAllocatedMiB(call func() error) (uint64, error) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	before := samples[0].Value.Uint64()
	err := call()
	metrics.Read(samples)
	return (samples[0].Value.Uint64() - before) >> 20, err
}

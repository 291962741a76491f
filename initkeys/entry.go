package initkeys

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

const (
	// MaxKeys is the maximum total number of strings and hash fields in one call. The server is
	// blocked while it writes them.
	MaxKeys = 100_000
	// MaxFields is the maximum number of fields in one hash entry.
	MaxFields = 100_000
)

// Entry is one key to create. For an invalid entry, the call that receives it returns ErrInvalid.
type Entry struct {
	key, value string
	// fieldsAndValues alternates a hash's fields and values, sorted by field. It is nil for a string.
	fieldsAndValues []string
	ttlMillis       int64            // 0 means no TTL.
	fieldTTLMillis  map[string]int64 // shared between copies, so never modified in place
	// isInitialized distinguishes String("", "") from the zero Entry.
	isInitialized bool
	err           error
}

// String returns an entry for a string key.
func String(key, value string) Entry { return Entry{key: key, value: value, isInitialized: true} }

// Hash returns an entry for a hash with 1 to MaxFields fields.
func Hash(key string, fields map[string]string) Entry {
	return newHashEntry(key, fields, func(value string) string { return value })
}

// Counters is [Hash] with integer values, in the format of package counter.
func Counters(key string, fields map[string]int64) Entry {
	return newHashEntry(key, fields, func(value int64) string { return strconv.FormatInt(value, 10) })
}

func newHashEntry[V any](key string, fields map[string]V, formatValue func(V) string) Entry {
	e := Entry{key: key, isInitialized: true}
	if len(fields) == 0 || len(fields) > MaxFields {
		e.err = fail.Invalid("fields must have 1 to %d elements, got %d", MaxFields, len(fields))
		return e
	}
	e.fieldsAndValues = make([]string, 0, 2*len(fields))
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		e.fieldsAndValues = append(e.fieldsAndValues, field, formatValue(fields[field]))
	}
	return e
}

// WithTTL returns a copy of e whose key has the TTL d, which must be at least 1ms.
func (e Entry) WithTTL(d time.Duration) Entry {
	millis, err := engine.ToMillis("WithTTL: d", d)
	e.ttlMillis, e.err = millis, cmp.Or(e.err, err)
	return e
}

// WithFieldTTL returns a copy of e in which each named field has the TTL d. e must be a hash with
// those fields, and d must be at least 1ms. On a server without field TTLs, the call that receives
// the entry returns ErrUnsupported.
func (e Entry) WithFieldTTL(d time.Duration, field string, more ...string) Entry {
	millis, err := engine.ToMillis("WithFieldTTL: d", d)
	e.err = cmp.Or(e.err, err)
	fieldTTLMillis := make(map[string]int64, len(e.fieldTTLMillis)+1+len(more))
	maps.Copy(fieldTTLMillis, e.fieldTTLMillis)
	for _, name := range append([]string{field}, more...) {
		_, found := sort.Find(e.countFields(), func(i int) int { return cmp.Compare(name, e.fieldsAndValues[2*i]) })
		if !found && e.err == nil {
			e.err = fail.Invalid("WithFieldTTL: the entry has no field %q", rediskit.Shorten(name))
		}
		fieldTTLMillis[name] = millis
	}
	e.fieldTTLMillis = fieldTTLMillis
	return e
}

func (e Entry) countFields() int { return len(e.fieldsAndValues) / 2 }

// requiresScript reports whether MSETNX cannot create e, which is true of a hash and of a key with a TTL.
func (e Entry) requiresScript() bool { return e.ttlMillis > 0 || e.fieldsAndValues != nil }

// validateEntries returns the keys of entries, or an error and the key that caused it.
func validateEntries(entries []Entry) (keys []string, failedKey string, err error) {
	if len(entries) == 0 {
		return nil, "", fail.Invalid("entries must not be empty")
	}
	valueCount := 0
	for i, e := range entries {
		if !e.isInitialized {
			return nil, "", fail.Invalid("entries[%d] is the zero Entry", i)
		}
		if e.err != nil {
			return nil, e.key, e.err
		}
		valueCount += max(e.countFields(), 1)
	}
	if err := fail.CheckLimit("strings and hash fields", valueCount, MaxKeys); err != nil {
		return nil, "", err
	}
	keys = make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.key
	}
	return keys, "", nil
}

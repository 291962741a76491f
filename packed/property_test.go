package packed

import (
	"crypto/rand"
	"flag"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

var serverAddr = flag.String("addr", "", "address of a real server to use instead of redistest")

func drawSchema(t *rapid.T) *schema {
	goFields, offset := make([]reflect.StructField, rapid.IntRange(1, 10).Draw(t, "fields")), 0
	for i := range goFields {
		kind, width := rapid.SampledFrom([]string{"i", "u"}).Draw(t, "sign"), rapid.SampledFrom([]int{1, 2, 3, 7, 8, 13, 32, 33, 54, 63, 64}).Draw(t, "width")
		if offset += rapid.SampledFrom([]int{0, 0, 0, 1, 9, 70}).Draw(t, "gap"); kind == "u" {
			width = min(width, 63)
		}
		tag := fmt.Sprintf(`packed:"%s%d@%d,%s"`, kind, width, offset, rapid.SampledFrom([]string{"fail", "fail", "sat", "wrap"}).Draw(t, "overflow"))
		goFields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: reflect.TypeFor[int64](), Tag: reflect.StructTag(tag)}
		offset += width
	}
	declared, _, err := parseStruct(reflect.StructOf(goFields))
	assert.NoError(t, err)
	return newSchema(declared)
}

func drawValue(t *rapid.T, f *field) int64 {
	minValue, maxValue := f.getLimits()
	return rapid.OneOf(rapid.Int64Range(minValue, maxValue), rapid.SampledFrom([]int64{minValue, 0, maxValue})).Draw(t, "value")
}

// simulateIncrBy computes BITFIELD INCRBY with arbitrary precision.
func simulateIncrBy(f *field, value, delta int64) (int64, bool) {
	minValue, maxValue := f.getLimits()
	sum := new(big.Int).Add(big.NewInt(value), big.NewInt(delta))
	switch {
	case sum.IsInt64() && f.canStore(sum.Int64()):
		return sum.Int64(), true
	case f.overflow == overflowWrap:
		sum.Mod(sum.Sub(sum, big.NewInt(minValue)), new(big.Int).Lsh(big.NewInt(1), uint(f.width)))
		return sum.Add(sum, big.NewInt(minValue)).Int64(), true
	case delta < 0:
		return minValue, f.overflow == overflowSaturate
	}
	return maxValue, f.overflow == overflowSaturate
}

// The integration module runs this test by name, with -addr.
func TestStore_RandomLayouts(t *testing.T) {
	server := *serverAddr
	if server == "" {
		server = redistest.Start(t).Addr()
	}
	ctx, rdb := t.Context(), redis.NewClient(&redis.Options{Addr: server})
	defer rdb.Close()
	packedClient, prefix := assert.Must(newClient(rdb, nil)), "rediskit-test:"+rand.Text()
	referenceKey, key := prefix+":reference", prefix+":words"
	rapid.Check(t, func(t *rapid.T) {
		defer rdb.Del(ctx, referenceKey, key)
		s := drawSchema(t)
		values := make([]int64, len(s.fields))
		assertWords := func(words []int64) {
			t.Helper()
			for i, expected := range values {
				assert.Equal(t, s.decodeValue(i, words, 0), expected)
			}
		}
		for i, f := range s.fields {
			values[i] = drawValue(t, f)
			assert.NoError(t, rdb.Do(ctx, "bitfield", referenceKey, "set", f.formatType(), f.offset, values[i]).Err())
		}
		referenceBytes := assert.Must(rdb.Get(ctx, referenceKey).Result())
		assert.Equal(t, string(s.encodeValues("", values)), referenceBytes)
		assertWords(s.appendWordsFromBytes(nil, referenceBytes))
		assertWords(assert.Must(s.appendWordsFromReply(nil, rdb.Do(ctx, append([]any{"bitfield_ro", referenceKey}, s.getArgs...)...).Val())))
		assert.NoError(t, packedClient.setAllFields(ctx, key, s, values))
		assert.Equal(t, rdb.Get(ctx, key).Val(), referenceBytes)

		for range 6 {
			next, isInRange, changes := slices.Clone(values), true, make([]change, rapid.IntRange(1, 3).Draw(t, "changes"))
			for c := range changes {
				i := rapid.IntRange(0, len(values)-1).Draw(t, "field")
				f := s.fields[i]
				minValue, maxValue := f.getLimits()
				if rapid.IntRange(0, 3).Draw(t, "set") == 0 {
					next[i] = drawValue(t, f)
					changes[c] = newSetChange(f, next[i])
					continue
				}
				delta := rapid.SampledFrom([]int64{0, maxValue - next[i], minValue - next[i], minValue, maxValue, -1 << 63}).Draw(t, "delta") + rapid.Int64Range(-1, 1).Draw(t, "offByOne")
				sum, ok := simulateIncrBy(f, next[i], delta)
				next[i], isInRange, changes[c] = sum, isInRange && ok, newAddChange(f, delta)
			}
			result, err := packedClient.applyChanges(ctx, key, s, changes, storeFingerprintName, nil)
			if isInRange {
				values = next
				assert.NoError(t, err)
				assertWords(result.words)
			} else {
				assert.ErrorIs(t, &rediskit.OpError{Err: err}, rediskit.ErrOutOfRange)
			}
			assert.Equal(t, rdb.Get(ctx, key).Val(), string(s.encodeValues("", values)))
		}
	})
}

// drawVersionedLayout draws from few values, so that two layouts are often compatible.
func drawVersionedLayout(t *rapid.T) []*field {
	minor := rapid.IntRange(0, 2).Draw(t, "minor")
	rows := fmt.Sprintf("- _ u4@0,version=1.%d\n", minor)
	for i, name := range []string{"A", "B"}[:rapid.IntRange(1, 2).Draw(t, "fields")] {
		rows += fmt.Sprintf("- %s %s@%d,default=%d,since=1.%d\n", name, rapid.SampledFrom([]string{"u4", "u4", "u4", "i4", "u3"}).Draw(t, "type"),
			4+4*i, rapid.IntRange(0, 1).Draw(t, "default"), rapid.IntRange(0, minor).Draw(t, "since"))
	}
	return assert.Must(parseTable(rows))
}

func TestLayout_CheckCompatible_AcceptedChangePreservesDecodedValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			previousFields, currentFields := drawVersionedLayout(t), drawVersionedLayout(t)
			if len(listIncompatibilities(previousFields, currentFields)) > 0 {
				continue
			}
			previous, current := newSchema(previousFields), newSchema(currentFields)
			for minor := range previous.getVersion().minor + 1 {
				data := []byte{0x40 | byte(minor)<<4, 0}
				for _, f := range previous.fields {
					if f.since.minor <= minor {
						f.writeValue(data, -1)
					}
				}
				for i, f := range current.fields {
					expected := f.defaultValue
					if i < len(previous.fields) {
						expected = previous.decodeValue(i, previous.appendWordsFromBytes(nil, string(data)), minor)
					}
					assert.Equal(t, current.decodeValue(i, current.appendWordsFromBytes(nil, string(data)), minor), expected)
				}
			}
		}
	})
}

func FuzzParseTag(f *testing.F) {
	for _, seed := range []string{"u3@0", " I5 @ 3 , Default = -7 ", "bool,default=true", "u8#2,sat", "u8,version=1.2", "u64", "i64@#16383,since=3.1,retired", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, tag string) {
		parsed, err := parseTag(tag, 5)
		if err != nil {
			return
		}
		assert.True(t, parsed.width >= 1 && parsed.width <= 64 && parsed.offset >= 0 && parsed.getEnd() <= MaxBits && parsed.canStore(parsed.defaultValue), "%q parsed as %+v", tag, parsed)
		reparsed, err := parseTag(parsed.formatTag(), 0)
		assert.True(t, err == nil && reflect.DeepEqual(reparsed, parsed), "%q was formatted as %q, which parsed as %+v, %v", tag, parsed.formatTag(), reparsed, err)
	})
}

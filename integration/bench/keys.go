package main

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// keyDistribution is the distribution of calls over keys.
type keyDistribution string

const (
	singleKey keyDistribution = "one key"
	zipf      keyDistribution = "Zipf"
	uniform   keyDistribution = "uniform"

	defaultKeyCount = 100_000
	batchSize       = 10
	keyPrefix       = "user:"
)

// traffic is a long sequence of calls, the same for every client.
type traffic struct {
	keys [][]string // for each job of the mix
	// Each step has the job's index in its top byte, and the key's in the rest.
	steps []uint32
}

const (
	keyBits     = 24
	maxKeyCount = 1 << keyBits
)

func newTraffic(mix jobMix, distribution keyDistribution, keyCount int) *traffic {
	t := &traffic{steps: make([]uint32, 1<<22)}
	var weighted []int
	for i, entry := range mix.jobs {
		prefix := keyPrefix
		if len(mix.jobs) > 1 {
			prefix = strconv.Itoa(i) + ":" + keyPrefix
		}
		t.keys = append(t.keys, makeKeyNames(prefix, keyCount))
		weighted = append(weighted, slices.Repeat([]int{i}, entry.weight)...)
	}
	keyRandom, jobRandom := rand.New(rand.NewPCG(1, 2)), rand.New(rand.NewPCG(3, 4))
	nextKey := map[keyDistribution]func() uint64{
		singleKey: func() uint64 { return 0 },
		zipf:      rand.NewZipf(keyRandom, 1.1, 1, uint64(keyCount-1)).Uint64,
		uniform:   func() uint64 { return keyRandom.Uint64N(uint64(keyCount)) },
	}[distribution]
	for i := range t.steps {
		t.steps[i] = uint32(weighted[jobRandom.IntN(len(weighted))])<<keyBits | uint32(nextKey())
	}
	return t
}

// getStep returns the job index and the key of call number n.
func (t *traffic) getStep(n int) (job int, key string) {
	step := t.steps[n%len(t.steps)]
	job = int(step >> keyBits)
	return job, t.keys[job][step%maxKeyCount]
}

func makeKeyNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

var batchKeys = sync.OnceValue(func() []string { return makeKeyNames(keyPrefix, cmp.Or(*keyCountFlag, defaultKeyCount)) })

// getKeyBatch returns batchSize keys that include key. It requires a single-job
// mix with the default key count.
func getKeyBatch(key string) []string {
	keys, index := batchKeys(), assert.Must(strconv.Atoi(strings.TrimPrefix(key, keyPrefix)))
	return keys[min(index, len(keys)-batchSize):][:batchSize]
}

var lastID atomic.Int64

func newID() string { return strconv.FormatInt(lastID.Add(1), 10) }

// newUniqueKey returns a key that no call has used.
func newUniqueKey(key string) string { return key + ":" + newID() }

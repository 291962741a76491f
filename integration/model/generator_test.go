package model

import (
	"fmt"
	"math/rand/v2"
)

// A history is small, so that its calls conflict and checking it is fast.
const (
	keyCount       = 2
	idCount        = 4
	callerCount    = 5
	callsPerCaller = 5
	// maxSerial is greater than the serial number of every call.
	maxSerial = callerCount*callsPerCaller + 1
)

// generator samples the arguments of one call.
type generator struct {
	*rand.Rand
	// serial numbers the random calls of a history from 1.
	serial int
	// prefix is common to the history's keys, and contains their hash tag, if any.
	prefix    string
	seed      uint64 // constant within a history
	singleKey bool   // makes sampleKey return the first key
}

// getKey returns the name of the history's key with this index.
func (gen generator) getKey(index int) string { return fmt.Sprint(gen.prefix, index) }

func (gen generator) listKeys() []string {
	keys := make([]string, keyCount)
	for i := range keys {
		keys[i] = gen.getKey(i)
	}
	return keys
}

// sampleKey returns a random key's index in the model, and its name.
func (gen generator) sampleKey() (index int, key string) {
	if !gen.singleKey {
		index = gen.IntN(keyCount)
	}
	return index, gen.getKey(index)
}

// sampleInRange returns a number from minValue to maxValue, inclusive.
func (gen generator) sampleInRange(minValue, maxValue int64) int64 {
	return minValue + gen.Int64N(maxValue-minValue+1)
}

// sampleOneIn returns true with probability 1/n.
func (gen generator) sampleOneIn(n int) bool { return gen.IntN(n) == 0 }

type requestID int

func (id requestID) String() string { return fmt.Sprint("r", int(id)) }

// sampleRequest returns a request id and a generator for the call's other arguments. Four times in
// five that generator is seeded by the id, so that a repeated id is a replay.
func (gen generator) sampleRequest() (requestID, generator) {
	id := requestID(gen.IntN(idCount))
	if !gen.sampleOneIn(5) {
		gen.Rand = rand.New(rand.NewPCG(gen.seed, ^uint64(id)))
	}
	return id, gen
}

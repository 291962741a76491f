package engine

import (
	"sync/atomic"

	"github.com/rediskit/rediskit/internal/fail"
)

const (
	// maxRequestBytes is the server's default proto-max-bulk-len. Above it the server closes
	// the connection, which would leave the outcome unknown.
	maxRequestBytes = 512 << 20
	// largeCallBytes is the size from which a call goes through the bulk queue.
	largeCallBytes = 256 << 10
	// minRecordedReplyBytes is the smallest size that replySizeCache records.
	minRecordedReplyBytes = 16 << 10
)

// CheckSize returns ErrInvalid if texts do not fit in one request. Operations check their own
// size; call this before building another key from texts.
func CheckSize(texts ...string) error {
	size := 0
	for _, text := range texts {
		size += len(text)
	}
	return checkRequestBytes(size)
}

func checkRequestBytes(size int) error {
	return fail.CheckLimit("bytes in one request", size, maxRequestBytes)
}

// setSize returns ErrInvalid for a request that is too large to send.
func (r *callRequest) setSize(size int) error {
	r.size = size
	return checkRequestBytes(size)
}

// replySizeCache is a direct-mapped cache of recent large reply sizes, by callRequest.hash,
// because a read's size is not known in advance. An entry has the upper 32 bits of the hash,
// followed by the size in its lower 32 bits.
type replySizeCache [512]atomic.Uint64

func (c *replySizeCache) lookUp(hash uint64) (entry *atomic.Uint64, size int, isMatch bool) {
	entry = &c[hash%uint64(len(c))]
	stored := entry.Load()
	return entry, int(uint32(stored)), stored>>32 == hash>>32
}

func (c *replySizeCache) estimate(hash uint64) int {
	_, size, isMatch := c.lookUp(hash)
	if isMatch {
		return size
	}
	// If many entries are in use, an unseen value is likely to be large too.
	return min(size, minRecordedReplyBytes)
}

func (c *replySizeCache) record(hash uint64, value any) {
	// The value may be the first element of the reply, or of the first command's reply.
	for list, ok := value.([]any); ok && len(list) > 0; list, ok = value.([]any) {
		value = list[0]
	}
	text, _ := value.(string)
	entry, _, isMatch := c.lookUp(hash)
	if len(text) >= minRecordedReplyBytes {
		entry.Store(hash>>32<<32 | uint64(min(len(text), largeCallBytes)))
	} else if isMatch {
		entry.Store(0)
	}
}

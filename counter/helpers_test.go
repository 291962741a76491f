package counter_test

import (
	"crypto/sha256"
	"fmt"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// fixtureText is a field name and an item name in testdata. It resembles a length-prefixed string.
const fixtureText = "3:a b\r\n{é}"

// firstResult is the result of a call on Key at the time that its fixture was recorded.
type firstResult[T any] struct {
	Key   string
	First T
}

func newHash(e *suite.Env, opts ...counter.Option) *counter.Hash {
	return assert.Must(counter.New(e.Redis, opts...))
}

// computeDigest implements the digest of docs/formats.md independently of the library.
func computeDigest(key, id string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%d:%s%d:%s", len(key), key, len(id), id)))
}

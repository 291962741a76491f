package engine

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"strconv"
	"sync"
)

// Digest hashes a sequence of length-prefixed strings. It is part of the stored format,
// because it names and fingerprints receipts.
type Digest struct {
	hash hash.Hash
	// buffer avoids both a hash call for each short string and a full copy of a long one.
	buffer []byte
}

const digestBufferBytes = 4096

var digestPool = sync.Pool{New: func() any { return &Digest{sha256.New(), make([]byte, 0, digestBufferBytes)} }}

func newDigest() *Digest {
	return digestPool.Get().(*Digest) //nolint:errcheck // The pool contains no other type.
}

// ComputeDigest returns the digest of texts as 32 hexadecimal digits.
func ComputeDigest(texts ...string) string { return newDigest().Text(texts...).finish() }

// Text adds each of texts as "<length>:<bytes>".
func (d *Digest) Text(texts ...string) *Digest {
	for _, text := range texts {
		d.buffer = append(strconv.AppendInt(d.buffer, int64(len(text)), 10), ':')
		for len(d.buffer)+len(text) > digestBufferBytes {
			length := min(len(text), digestBufferBytes)
			d.buffer, text = append(d.buffer, text[:length]...), text[length:]
			d.flush()
		}
		d.buffer = append(d.buffer, text...)
	}
	return d
}

// Int adds n as decimal text.
func (d *Digest) Int(n int64) *Digest {
	var digits [20]byte
	return d.Text(string(strconv.AppendInt(digits[:0], n, 10)))
}

func (d *Digest) flush() {
	d.hash.Write(d.buffer)
	d.buffer = d.buffer[:0]
}

// finish returns the first half of the SHA-256 in hexadecimal, and returns d to digestPool.
func (d *Digest) finish() string {
	d.flush()
	var text [sha256.Size]byte
	hex.Encode(text[:], d.hash.Sum(d.buffer)[:sha256.Size/2])
	d.hash.Reset()
	digestPool.Put(d)
	return string(text[:])
}

package counter

import (
	"strconv"
	"strings"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
)

// A cart's records are sequences of length-prefixed strings, "<length>:<bytes>". The first
// recordHeaderLength strings are the header, and the rest is the body.
const recordHeaderLength = 3

var errMalformedCartRecord = fail.With(rediskit.ErrCorrupt, "a snapshot or transfer record of the cart is malformed")

func encodeRecord(texts ...string) string {
	var record []byte
	for _, text := range texts {
		record = append(append(strconv.AppendInt(record, int64(len(text)), 10), ':'), text...)
	}
	return string(record)
}

// recordDecoder reads a record. Malformed input sets err and discards the remaining input.
type recordDecoder struct {
	remaining string
	err       error
}

func (d *recordDecoder) readString() string {
	prefix, rest, hasColon := strings.Cut(d.remaining, ":")
	length, err := strconv.Atoi(prefix)
	if !hasColon || err != nil || length < 0 || length > len(rest) {
		d.remaining, d.err = "", errMalformedCartRecord
		return ""
	}
	d.remaining = rest[length:]
	return rest[:length]
}

func (d *recordDecoder) readInt() int64 {
	value, err := strconv.ParseInt(d.readString(), 10, 64)
	if err != nil {
		d.remaining, d.err = "", errMalformedCartRecord
	}
	return value
}

// readItems reads the remaining input as alternating items and quantities.
func (d *recordDecoder) readItems() (Items, error) {
	items := make(Items, min(strings.Count(d.remaining, ":")/2, MaxFields))
	for d.remaining != "" {
		item := d.readString()
		items[item] = d.readInt()
	}
	if d.err != nil {
		return nil, d.err
	}
	return items, nil
}

// readLines is readItems without parsing: it returns the list {item, quantity, ...} that scripts take.
func (d *recordDecoder) readLines() ([]string, error) {
	var lines []string
	for d.remaining != "" {
		lines = append(lines, d.readString(), d.readString())
	}
	return lines, d.err
}

func newRecordDecoder(record string) *recordDecoder { return &recordDecoder{remaining: record} }

// decodeOverflow converts the result of addLines in lua/cart/add_lines.lua to the discarded quantities.
func decodeOverflow(encoded string) (Items, error) {
	if encoded == "" {
		return nil, nil
	}
	overflow, decoder := Items{}, newRecordDecoder(encoded)
	maxQuantity := decoder.readInt()
	for decoder.remaining != "" {
		item, amount, oldQuantity := decoder.readString(), decoder.readInt(), decoder.readInt()
		if added := max(maxQuantity-oldQuantity, 0); amount > added {
			overflow[item] = amount - added
		}
	}
	return overflow, decoder.err
}

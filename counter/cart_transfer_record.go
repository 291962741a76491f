package counter

import "time"

// transfer is a decoded transfer record: the state of an unfinished merge, stored in the source's
// slot. A cart has at most one.
type transfer struct {
	state transferState
	// token is random. It identifies the transfer, and names its receipt in the destination's slot.
	token       string
	destination string
	// body is the encoded lines, or in the state transferOverflow the encoded overflow.
	body string
	// ttl is the record's remaining TTL when it was read.
	ttl time.Duration
}

// transferState values are part of the stored format, and appear in lua/cart/transfer_*.lua.
type transferState string

const (
	// transferNone means that the source has no transfer record.
	transferNone transferState = ""
	// transferPending has lines that were extracted from the source. The record has no TTL.
	transferPending transferState = "moving"
	// transferOverflow has the overflow of a finished merge, until a caller has received it or recordTTL passes.
	transferOverflow transferState = "cut"
	// transferOrphaned is how a script reports a pending record whose source was deleted or has expired.
	transferOrphaned transferState = "orphaned"
	// transferLost is how a script reports a source that has transferMarkerField but no record.
	// Its token matches no record, and its destination is empty.
	transferLost transferState = "lost"
)

// encode returns the stored form of t, or "" for transferNone.
func (t transfer) encode() string {
	if t.state == transferNone {
		return ""
	}
	return encodeRecord(string(t.state), t.token, t.destination, t.body)
}

func decodeTransfer(record string) (transfer, error) {
	decoder := newRecordDecoder(record)
	t := transfer{state: transferState(decoder.readString()), token: decoder.readString(), destination: decoder.readString()}
	if t.state == transferLegacy {
		t.body = decoder.remaining
	} else {
		t.body = decoder.readString()
	}
	return t, decoder.err
}

// decodeFoundTransfer decodes the result of findTransfer in lua/cart/transfer_record.lua; "" is transferNone.
func decodeFoundTransfer(result string) (transfer, error) {
	if result == "" {
		return transfer{}, nil
	}
	decoder := newRecordDecoder(result)
	ttlMillis := decoder.readInt()
	t, err := decodeTransfer(decoder.remaining)
	t.ttl = time.Duration(ttlMillis) * time.Millisecond
	return t, err
}

// A transfer receipt is a fingerprint followed by "awaited" while it is pending, by the encoded overflow
// once the lines are applied, or by one of these values. They are part of the stored format.
const (
	receiptCancelled = "cancelled"
	// receiptLost is also the result of the apply step if there is no receipt.
	receiptLost = "lost"
)

package engine

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/rediskit/rediskit/internal/goredis"
)

// Reply is the server's reply to one call.
type Reply struct {
	// Value is nil, a string, an int64 or a list of these. For a rejection it is the list of
	// details. Coalesced calls share it, so it must not be modified.
	Value any
	// Rejection is the tag with which the call was rejected, or empty.
	Rejection string
	// PrefixSum and SuffixSum are the total amounts of the calls that are ordered before and
	// after this one in a coalesced sum. Index is the number of calls before it.
	PrefixSum, SuffixSum int64
	Index                int32
	// Replayed is set if Value comes from a receipt.
	Replayed bool
}

// These rejections come from the engine and the script templates.
const (
	rejectionByCommand      = "command rejected" // See Op.IsRejection.
	rejectionDeferred       = "deferred"
	rejectionReceiptReused  = "reused"
	rejectionReceiptMissing = "receipt missing"
)

var (
	errUnexpectedReply = errors.New("unexpected reply")
	// A script that fails after a write has stored no receipt, so it is never retried.
	errPartialWrite = errors.New("script failed after a write")
)

// Detail returns the detail of a rejection at index as text, or "" if there is none.
func (r Reply) Detail(index int) string {
	details, _ := r.Value.([]any)
	if index >= len(details) {
		return ""
	}
	if number, ok := details[index].(int64); ok {
		return strconv.FormatInt(number, 10)
	}
	text, _ := details[index].(string)
	return text
}

// NewUnexpectedReplyError returns the error for a reply of the wrong type or length. If Decode
// returns it for a Write, the outcome is unknown.
func NewUnexpectedReplyError(value any) error {
	return fmt.Errorf("%w of type %T", errUnexpectedReply, value)
}

// As returns value as a T, or an unexpected reply error.
func As[T any](value any) (T, error) {
	typed, ok := value.(T)
	if !ok {
		return typed, NewUnexpectedReplyError(value)
	}
	return typed, nil
}

// AsList returns value as a list of the given length, or an unexpected reply error.
func AsList(value any, length int) ([]any, error) {
	list, ok := value.([]any)
	if !ok || len(list) != length {
		return nil, NewUnexpectedReplyError(value)
	}
	return list, nil
}

// AsStrings returns value as a list of strings, or an unexpected reply error.
func AsStrings(value any) ([]string, error) {
	list, err := As[[]any](value)
	texts := make([]string, len(list))
	for i := 0; i < len(list) && err == nil; i++ {
		texts[i], err = As[string](list[i])
	}
	return texts, err
}

// DecodeValue is the Decode function of an operation whose reply is its result. A nil reply
// is the zero R. It fails as [As] does.
func DecodeValue[A, R any](reply Reply, _ Input[A]) (result R, err error) {
	if reply.Value == nil {
		return result, nil
	}
	return As[R](reply.Value)
}

func isStatusTable(value any) bool {
	_, isList := value.([]any)
	return isList
}

// parseScriptReply parses one call's reply; script/templates/runtime.lua lists the forms.
func parseScriptReply(value any) (Reply, goredis.Delivery, error) {
	table, isList := value.([]any)
	switch {
	case !isList:
		return Reply{Value: value}, goredis.Applied, nil
	case len(table) == 1 && table[0] == rejectionDeferred:
		return Reply{Rejection: rejectionDeferred}, goredis.Rejected, nil
	case len(table) < 2:
		return Reply{}, goredis.Unknown, NewUnexpectedReplyError(value)
	}
	text, _ := table[1].(string)
	switch table[0] {
	case "list":
		return Reply{Value: table[1]}, goredis.Applied, nil
	case "replayed":
		return Reply{Value: table[1], Replayed: true}, goredis.Applied, nil
	case "rejected":
		return Reply{Value: table[2:], Rejection: text}, goredis.Rejected, nil
	case "failed":
		return Reply{}, goredis.Rejected, goredis.TranslateScriptError(text)
	case "partial":
		return Reply{}, goredis.Unknown, fmt.Errorf("%w: %w", errPartialWrite, goredis.TranslateScriptError(text))
	}
	return Reply{}, goredis.Unknown, NewUnexpectedReplyError(value)
}

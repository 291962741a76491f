package otelrediskit

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/rediskit/rediskit"
)

// errorClass describes an error with constant strings. The error's text is never exported,
// because it contains keys, and that of a codec may contain stored values.
type errorClass struct {
	errorType, description string
	// statusCode is the prefix of the server's error reply, or empty.
	statusCode string
}

// errorTypes is ordered by precedence, because an error can match several entries.
var errorTypes = []struct {
	target error
	name   string
}{
	{rediskit.ErrOutcomeUnknown, "outcome_unknown"},
	{rediskit.ErrInvalid, "invalid"},
	{rediskit.ErrNotInteger, "not_integer"},
	{rediskit.ErrWrongType, "wrong_type"},
	{rediskit.ErrCorrupt, "corrupt"},
	{rediskit.ErrCrossSlot, "cross_slot"},
	{rediskit.ErrUnsupported, "unsupported"},
	{rediskit.ErrDenied, "denied"},
	{context.Canceled, "canceled"},
	{context.DeadlineExceeded, "timeout"},
	{os.ErrDeadlineExceeded, "timeout"},
	{redis.ErrPoolTimeout, "pool_exhausted"},
	{redis.ErrPoolExhausted, "pool_exhausted"},
	{redis.ErrClosed, "client_closed"},
	{io.EOF, "network"},
	{io.ErrUnexpectedEOF, "network"},
}

// statusCodes is an allowlist, because a script's error can start with any text.
var statusCodes = []string{
	"ASK", "BUSY", "CLUSTERDOWN", "CROSSSLOT", "ERR", "EXECABORT", "LOADING", "MASTERDOWN", "MISCONF", "MOVED", "NOAUTH",
	"NOPERM", "NOREPLICAS", "NOSCRIPT", "OOM", "READONLY", "TRYAGAIN", "WRONGPASS", "WRONGTYPE",
}

func classifyError(err error) errorClass {
	statusCode := getStatusCode(err)
	for _, errorType := range errorTypes {
		if errors.Is(err, errorType.target) {
			return errorClass{errorType.name, errorType.target.Error(), statusCode}
		}
	}
	if statusCode != "" {
		return errorClass{statusCode, "error reply " + statusCode, statusCode}
	}
	if _, isNetworkError := errors.AsType[net.Error](err); isNetworkError {
		return errorClass{errorType: "network", description: "network error"}
	}
	return errorClass{errorType: semconv.ErrorTypeOther.Value.AsString(), description: "unclassified error"}
}

func getStatusCode(err error) string {
	if reply, isReply := errors.AsType[redis.Error](err); isReply {
		if prefix, _, _ := strings.Cut(reply.Error(), " "); slices.Contains(statusCodes, prefix) {
			return prefix
		}
	}
	return ""
}

func (c errorClass) appendAttributes(attributes []attribute.KeyValue) []attribute.KeyValue {
	attributes = append(attributes, semconv.ErrorTypeKey.String(c.errorType))
	if c.statusCode != "" {
		attributes = append(attributes, semconv.DBResponseStatusCode(c.statusCode))
	}
	return attributes
}

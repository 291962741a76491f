package goredis

import (
	"errors"
	"io"
	"testing"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// simulateResult serializes each command of a two-command write and sets its error.
func simulateResult(t *testing.T, firstErr, lastErr error) *Message {
	m := new(Message)
	m.Init(t.Context(), []any{"hdel", "k", "lease"}, 2, nil)
	m.AddCommands(t.Context(), []any{"hset", "k", "f", "v"}, []int{4})
	for i, err := range []error{firstErr, lastErr} {
		for _, arg := range m.commands[i].Args() {
			if detector, ok := arg.(*writeDetector); ok {
				assert.Must(detector.MarshalBinary())
			}
		}
		m.commands[i].SetErr(err)
	}
	return m
}

func TestMessage_Result_TwoCommands(t *testing.T) {
	const (
		oom         serverError = "OOM command not allowed when used memory > 'maxmemory'."
		execAbort   serverError = "EXECABORT Transaction discarded because of previous errors."
		multiDenied serverError = "NOPERM User app has no permissions to run the 'multi' command"
		unnamed     serverError = "ERR command not supported"
	)
	for name, test := range map[string]struct {
		atomic            bool
		firstErr, lastErr error
		expected          Delivery
	}{
		"both succeed":                  {false, nil, nil, Applied},
		"last rejected":                 {false, nil, oom, Rejected},
		"both rejected":                 {false, oom, oom, Rejected},
		"first rejected, last succeeds": {false, oom, nil, Unknown},
		"first rejected, last lost":     {false, oom, io.EOF, Unknown},
		"transaction aborted":           {true, execAbort, oom, Rejected},
		"transaction partly applied":    {true, nil, oom, Unknown},
		"MULTI denied":                  {true, multiDenied, multiDenied, Unknown},
		"MULTI possibly unsupported":    {true, unnamed, unnamed, Unknown},
	} {
		_, delivery, err := simulateResult(t, test.firstErr, test.lastErr).Result(nil, test.atomic)
		assert.True(t, delivery == test.expected && (err == nil) == (delivery == Applied), "%s: delivery %d, error %v", name, delivery, err)
	}
}

func TestMessage_Result_UnwrittenMessageIsNotSent(t *testing.T) {
	var m Message
	m.Init(t.Context(), []any{"hdel", "k", "lease"}, 2, nil)
	m.AddCommands(t.Context(), []any{"hset", "k", "f", "v"}, []int{4})
	_, delivery, err := m.Result(io.EOF, false)
	assert.Equal(t, delivery, NotSent)
	assert.True(t, errors.Is(err, io.EOF), "actual %v, expected EOF", err)
}

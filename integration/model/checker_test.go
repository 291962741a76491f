package model

import (
	"context"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// The model test depends on the checker rejecting illegal histories.
func TestHistory_Check_ErrorSemantics(t *testing.T) {
	for name, test := range map[string]struct {
		addErr   error
		reads    []int
		expected porcupine.CheckResult
	}{
		"applied":                  {nil, []int{1}, porcupine.Ok},
		"acknowledged but lost":    {nil, []int{0}, porcupine.Illegal},
		"unknown, never applied":   {rediskit.ErrOutcomeUnknown, []int{0, 0}, porcupine.Ok},
		"unknown, applied late":    {rediskit.ErrOutcomeUnknown, []int{0, 1}, porcupine.Ok},
		"unknown, applied twice":   {rediskit.ErrOutcomeUnknown, []int{2}, porcupine.Illegal},
		"failed":                   {context.Canceled, []int{0}, porcupine.Ok},
		"failed but applied":       {context.Canceled, []int{1}, porcupine.Illegal},
		"rejected without a cause": {rediskit.ErrOutOfRange, []int{0}, porcupine.Illegal},
	} {
		t.Run(name, func(t *testing.T) {
			h := history[int]{startTime: time.Now()}
			_ = h.record(t.Context(), "add", newErrorOnlyCall("",
				func(context.Context) error { return test.addErr },
				func(n *int) error { *n++; return nil }))
			for _, value := range test.reads {
				time.Sleep(time.Millisecond) // Calls with equal timestamps may be reordered.
				assert.NoError(t, h.record(t.Context(), "get", newAtomicCall("",
					func(context.Context) (int, error) { return value, nil },
					func(n *int) (int, error) { return *n, nil })))
			}
			assert.Equal(t, h.check(), test.expected)
		})
	}
}

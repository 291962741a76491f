package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/rediskit/rediskit"
)

// event is one step of a recorded call, and its observed result.
type event[S any] struct {
	label       string
	step        step[S]
	isMultiStep bool // The call has other steps, which may have caused err.
	start, end  time.Duration
	result      string
	err         error
}

func (e event[S]) hasUnknownOutcome() bool { return errors.Is(e.err, rediskit.ErrOutcomeUnknown) }

// history records the calls on one set of keys. It is safe for concurrent use.
type history[S comparable] struct {
	startTime time.Time

	mu     sync.Mutex
	events []event[S]
}

// record runs c, adds its steps to the history, and returns its error.
func (h *history[S]) record(ctx context.Context, name string, c call[S]) error {
	start := time.Since(h.startTime)
	results, err := c.run(ctx)
	end := time.Since(h.startTime)

	h.mu.Lock()
	defer h.mu.Unlock()
	for i, step := range c.steps {
		e := event[S]{label: name + " " + c.arguments, step: step, isMultiStep: len(c.steps) > 1, start: start, end: end, err: err}
		if e.isMultiStep {
			e.label += fmt.Sprint(" step ", i)
		}
		if i < len(results) {
			e.result = results[i]
		}
		h.events = append(h.events, e)
	}
	return err
}

// applyToModel runs the event's step on the state before. It reports whether the step's result
// matches the observed result, and returns the new state.
func (e event[S]) applyToModel(before S) (bool, S) {
	after := before
	result, rejection := e.step(&after)
	if rejection != nil {
		after = before
	}
	switch {
	case e.hasUnknownOutcome():
		return true, after
	case rejection != nil:
		return errors.Is(findRejection(e.err), rejection), after
	default:
		return e.err == nil && e.result == result, after
	}
}

// check reports whether the history is linearizable with respect to the model.
func (h *history[S]) check() porcupine.CheckResult {
	var operations []porcupine.Operation
	for _, e := range h.events {
		operation := porcupine.Operation{Input: e, Call: int64(e.start), Return: int64(e.end)}
		switch {
		case e.hasUnknownOutcome():
			// Having no effect is equivalent to taking effect after every other event.
			operation.Return = math.MaxInt64
		case e.err != nil && (findRejection(e.err) == nil || e.isMultiStep):
			continue
		}
		operations = append(operations, operation)
	}
	seed := maphash.MakeSeed()
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return *new(S) },
		Step: func(state, input, _ any) (bool, any) {
			before, _ := state.(S)
			e, _ := input.(event[S])
			return e.applyToModel(before)
		},
		Hash: func(state any) uint64 { return maphash.Comparable(seed, state) },
	}, operations, 2*time.Second)
}

// String lists the events in the order in which they started.
func (h *history[S]) String() string {
	var text strings.Builder
	for _, e := range slices.SortedStableFunc(slices.Values(h.events), func(a, b event[S]) int { return cmp.Compare(a.start, b.start) }) {
		outcome := e.result
		if e.err != nil {
			outcome = e.err.Error()
		}
		fmt.Fprintf(&text, "%7d to %7d µs  %s -> %s\n", e.start.Microseconds(), e.end.Microseconds(), e.label, outcome)
	}
	return text.String()
}

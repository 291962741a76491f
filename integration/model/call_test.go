package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
)

// call is one library call with generated arguments, and its model over the state type S.
type call[S any] struct {
	arguments string
	// run makes the library call. On success, it returns one result for each step.
	run func(ctx context.Context) (results []string, err error)
	// steps are the atomic parts of the call. Most calls have one.
	steps []step[S]
}

// step updates the model's state and returns the expected result as text. If it returns an error,
// which must be in rejections, its updates are discarded.
type step[S any] func(state *S) (result string, err error)

// rejections are the errors that depend on the state, which the model must predict. An error comes
// before any other error that it wraps.
var rejections = []error{
	counter.ErrCartFull, errOverQuota,
	rediskit.ErrOutOfRange, rediskit.ErrNotInteger, rediskit.ErrExists, rediskit.ErrNotFound, rediskit.ErrInvalid,
}

// findRejection returns the first element of rejections that err matches, or nil.
func findRejection(err error) error {
	i := slices.IndexFunc(rejections, func(rejection error) bool { return errors.Is(err, rejection) })
	if i < 0 {
		return nil
	}
	return rejections[i]
}

// newAtomicCall pairs a library call with its one-step model. Results are compared through
// fmt.Sprint, so R may contain maps and slices but no pointers.
func newAtomicCall[S, R any](arguments string, run func(context.Context) (R, error), model func(*S) (R, error)) call[S] {
	return call[S]{
		arguments: arguments,
		run: func(ctx context.Context) ([]string, error) {
			result, err := run(ctx)
			return []string{fmt.Sprint(result)}, err
		},
		steps: []step[S]{func(state *S) (string, error) {
			result, err := model(state)
			return fmt.Sprint(result), err
		}},
	}
}

// newErrorOnlyCall is newAtomicCall for a call that returns only an error.
func newErrorOnlyCall[S any](arguments string, run func(context.Context) error, model func(*S) error) call[S] {
	return newAtomicCall(arguments,
		func(ctx context.Context) (string, error) { return "", run(ctx) },
		func(state *S) (string, error) { return "", model(state) })
}

// newMultiResultCall models a read in which each of count results is atomic separately, as each key
// is in GetMany. Its errors are not checked against the model.
func newMultiResultCall[S, R any](arguments string, count int, run func(context.Context) ([]R, error), model func(state *S, i int) R) call[S] {
	c := call[S]{arguments: arguments, run: func(ctx context.Context) ([]string, error) {
		results, err := run(ctx)
		if err != nil {
			return nil, err
		}
		var texts []string
		for _, result := range results {
			texts = append(texts, fmt.Sprint(result))
		}
		return texts, nil
	}}
	for i := range count {
		c.steps = append(c.steps, func(state *S) (string, error) { return fmt.Sprint(model(state, i)), nil })
	}
	return c
}

// receipt is the model's idempotency record of an applied Once call.
type receipt struct{ arguments, result string }

// receipts contains one key's receipts, by request id.
type receipts [idCount]receipt

// withReceipt makes the atomic call c idempotent under id, using the receipts that getReceipts returns.
func withReceipt[S any](c call[S], id requestID, getReceipts func(*S) *receipts) call[S] {
	apply, arguments := c.steps[0], c.arguments
	c.arguments += " id " + id.String()
	c.steps = []step[S]{func(state *S) (string, error) {
		switch stored := getReceipts(state)[id]; stored.arguments {
		case "":
			result, err := apply(state)
			getReceipts(state)[id] = receipt{arguments, result}
			return result, err
		case arguments:
			return stored.result, nil
		default:
			return "", rediskit.ErrInvalid
		}
	}}
	return c
}

// formatArguments formats a call's arguments for its label in a history.
func formatArguments(arguments ...any) string {
	return "(" + strings.TrimSpace(fmt.Sprintln(arguments...)) + ")"
}

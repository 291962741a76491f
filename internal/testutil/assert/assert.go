// Package assert provides the assertions that the tests of all three modules share.
package assert

import (
	"errors"
	"flag"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/rediskit/rediskit"
)

// TB is the subset of testing.TB that rapid.T also implements.
type TB interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// mustError is the value with which Must panics.
type mustError struct{ error }

// Must returns v, or panics if err is not nil. [RecoverMust] converts that panic to a test failure.
func Must[T any](v T, err error) T {
	if err != nil {
		_, file, line, _ := runtime.Caller(1)
		panic(mustError{fmt.Errorf("%s:%d: %w", file, line, err)})
	}
	return v
}

// RecoverMust converts a panic from [Must] to a test failure. It must be deferred.
func RecoverMust(t TB) {
	switch r := recover().(type) {
	case nil:
	case mustError:
		t.Errorf("%v", r)
	default:
		panic(r)
	}
}

// GetError returns the error of a call that also returns a value.
func GetError[T any](_ T, err error) error { return err }

// GetError2 is GetError for a call that returns two values and an error.
func GetError2[A, B any](_ A, _ B, err error) error { return err }

// NoError stops the test if err is not nil.
func NoError(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// Equal fails the test unless actual and expected are deeply equal. A nil map or slice equals an
// empty one.
func Equal[T any](t TB, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-expected +actual):\n%s", diff)
	}
}

// ErrorIs checks that err is an OpError that matches expected, and that it matches
// ErrOutcomeUnknown if and only if expected does.
func ErrorIs(t TB, err, expected error) {
	t.Helper()
	_, isOpError := errors.AsType[*rediskit.OpError](err)
	if !isOpError || !errors.Is(err, expected) || errors.Is(err, rediskit.ErrOutcomeUnknown) != errors.Is(expected, rediskit.ErrOutcomeUnknown) {
		t.Errorf("actual error %v, expected an OpError for %v", err, expected)
	}
}

// ErrorAs returns the first E in err's chain, or stops the test if there is none.
func ErrorAs[E error](t TB, err error) E {
	t.Helper()
	found, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("actual error %v, expected a %T", err, found)
	}
	return found
}

// True fails the test, with a formatted message, if ok is false.
func True(t TB, ok bool, format string, args ...any) {
	t.Helper()
	if !ok {
		t.Errorf(format, args...)
	}
}

// WaitUntil polls condition every 2 ms, and stops the test if it is still false after 30 s.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after 30s waiting until %s", description)
		}
	}
}

// RunConcurrently runs run(0) to run(callerCount-1) in separate goroutines, and waits for them.
func RunConcurrently(t TB, callerCount int, run func(caller int)) {
	var group sync.WaitGroup
	start := make(chan struct{})
	for caller := range callerCount {
		group.Go(func() {
			defer RecoverMust(t)
			<-start
			run(caller)
		})
	}
	close(start)
	group.Wait()
}

// SeedProperties sets a fixed seed and a small number of checks for property tests. Command-line
// flags override both. Call it from TestMain, before flags are parsed.
func SeedProperties() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "20", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

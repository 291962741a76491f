package initkeys

import (
	"fmt"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
)

// Report lists which keys of a group exist, from one atomic read, in the order of the arguments.
type Report struct {
	Existing, Missing []string
	// Types maps each existing key to its Redis type, such as "string".
	Types map[string]string
}

// Complete reports whether every key exists.
func (r Report) Complete() bool { return len(r.Existing) > 0 && len(r.Missing) == 0 }

// Partial reports whether some keys exist and others do not.
func (r Report) Partial() bool { return len(r.Existing) > 0 && len(r.Missing) > 0 }

// newReport decodes a reply that lists the TYPE of each of keys.
func newReport(keys []string, reply any) (Report, error) {
	keyTypes, err := engine.AsStrings(reply)
	if err != nil || len(keyTypes) != len(keys) {
		return Report{}, engine.NewUnexpectedReplyError(reply)
	}
	report := Report{Types: make(map[string]string)}
	for i, key := range keys {
		if keyTypes[i] == "none" {
			report.Missing = append(report.Missing, key)
		} else {
			report.Existing, report.Types[key] = append(report.Existing, key), keyTypes[i]
		}
	}
	return report, nil
}

// ConflictError is the [Report] of a group that was not created because some of its keys exist.
// It matches ErrExists.
type ConflictError Report

// Complete reports whether every key exists, as after an earlier Create.
func (e *ConflictError) Complete() bool { return Report(*e).Complete() }

// Partial reports whether some keys exist and others do not. Either other code created only part
// of the group, or a key has expired or been deleted.
func (e *ConflictError) Partial() bool { return Report(*e).Partial() }

// Error names up to three existing keys.
func (e *ConflictError) Error() string {
	const maxListedKeys = 3
	text := rediskit.ErrExists.Error()
	if len(e.Existing) > 0 {
		text += fmt.Sprintf(": %d of %d keys:", len(e.Existing), len(e.Existing)+len(e.Missing))
	}
	for i, key := range e.Existing {
		if i == maxListedKeys {
			return text + " ..."
		}
		text += fmt.Sprintf(" %q (%s)", rediskit.Shorten(key), e.Types[key])
	}
	return text
}

// Unwrap returns ErrExists.
func (e *ConflictError) Unwrap() error { return rediskit.ErrExists }

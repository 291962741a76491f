package rediskit_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

const token = "5ecret70ken0f32bytes0123456789ab"

func TestShorten_TruncatesLongSegments(t *testing.T) {
	for name, expected := range map[string]string{
		"":                          "",
		":user::42:":                ":user::42:",
		"0123456789abcdef":          "0123456789abcdef",
		"0123456789abcdefg":         "0123...",
		"session:" + token + ":csv": "session:5ecr...:csv",
		strings.Repeat("购物车", 2):    "购物车购...",
	} {
		assert.Equal(t, rediskit.Shorten(name), expected)
	}
}

func TestShorten_BoundsTotalLength(t *testing.T) {
	assert.Equal(t, rediskit.Shorten(strings.Repeat("abcd:", 100_000)), strings.Repeat("abcd:", 41)+"...")
}

func TestOpError_Error_OmitsEmptyKeyAndField(t *testing.T) {
	for expected, err := range map[string]*rediskit.OpError{
		`rediskit: counter.New: invalid argument`:                    {Op: "counter.New"},
		`rediskit: counter.Len key "k": invalid argument`:            {Op: "counter.Len", Key: "k"},
		`rediskit: counter.Add key "k" field "\n": invalid argument`: {Op: "counter.Add", Key: "k", Field: "\n"},
	} {
		err.Err = rediskit.ErrInvalid
		assert.Equal(t, err.Error(), expected)
	}
}

func TestOpError_Error_RedactsKeyAndFieldInCause(t *testing.T) {
	field := strings.ToUpper(token)
	err := &rediskit.OpError{Op: "counter.Add", Key: "session:" + token, Field: field, Err: fmt.Errorf("no route for %s/%s", token, field)}
	assert.Equal(t, err.Error(), `rediskit: counter.Add key "session:5ecr..." field "5ECR...": no route for 5ecr.../5ECR...`)
}

func TestOpError_Unwrap_MatchesCause(t *testing.T) {
	err := &rediskit.OpError{Op: "packed.Get", Err: rediskit.ErrUnsupported}
	assert.ErrorIs(t, err, rediskit.ErrUnsupported)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

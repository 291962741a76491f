package goredis

import (
	"errors"
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

type serverError string

func (e serverError) Error() string { return string(e) }

func (serverError) RedisError() {}

func TestTranslate_VendorRepliesForMissingCommand(t *testing.T) {
	for reply, isUnsupported := range map[serverError]bool{
		"ERR unknown command 'hsetex', with args beginning with: 'k' ":         true,
		"ERR Command is not available: 'hsetex'. See https://example.com/docs": true,
		"ERR command 'hsetex' is not allowed":                                  true,
		"ERR command `HSETEX` not supported by this proxy":                     true,
		"ERR 'hsetex' command is disabled":                                     true,
		"ERR unknown or unsupported command 'hsetex'":                          true,
		"ERR command not support":                                              true,
		"unsupported command":                                                  true,
		"OOM command not allowed when used memory > 'maxmemory'.":              false,
		"ERR command is not available: backend timed out":                      false,
		"ERR command 'hsetex' timed out":                                       false,
		"ERR max requests limit exceeded. Limit: 500000, Usage: 500000":        false,
		"upstream failure":                                                     false,
	} {
		err := Translate(reply)
		assert.True(t, errors.Is(err, rediskit.ErrUnsupported) == isUnsupported, "%q: ErrUnsupported is %t", reply, !isUnsupported)
		if isUnsupported {
			assert.True(t, IsRejection(err) && !IsRetryable(err), "%q is not a permanent rejection", reply)
			assert.True(t, errors.Is(TranslateScriptError(string(reply)), rediskit.ErrUnsupported), "%q in a script is not ErrUnsupported", reply)
		}
	}
}

func TestTranslateScriptError_ClusterStateIsTransient(t *testing.T) {
	for _, text := range []string{
		"@user_script: 12: Lua script attempted to access a non local key in a cluster node", // Redis 6.2
		"ERR Script attempted to access a non local key in a cluster node",                   // Redis 7 and 8
		"ERR Attempted to access a non local key in a cluster node",                          // Valkey 9.1
		"ERR Script attempted to execute a write command while the cluster is down and readonly",
		"ERR Can not execute a command 'hset' while the cluster is down",
	} {
		assert.True(t, IsTransientRejection(TranslateScriptError(text)), "%q is not transient", text)
		// A script that ends with this error may have written before.
		assert.True(t, !IsRejection(Translate(serverError(text))), "%q is a rejection as a top-level reply", text)
	}
}

package conformance_test

import (
	"testing"

	"github.com/rediskit/rediskit/internal/script"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// A batch or a retry is rare for some operations, so other tests may never compile those variants.
func TestScripts_EveryVariantCompiles(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for _, op := range script.ListOperations() {
			for _, variant := range []script.Variant{0, script.Batch | script.Once, script.Once | script.Retry} {
				assembled := op.GetScript(variant)
				sha, err := e.Redis.ScriptLoad(e.Ctx, assembled.Source).Result()
				assert.True(e, err == nil && sha == assembled.SHA, "%s, variant %d: SHA %q, error %v", op.Name, variant, sha, err)
			}
		}
	}, suite.NotSharded)
}

// The print command selects an operation by its name.
func TestScripts_NamesAreUnique(t *testing.T) {
	seen := map[string]bool{}
	for _, op := range script.ListOperations() {
		assert.True(t, op.Name != "" && !seen[op.Name], "the name %q is empty or repeated", op.Name)
		seen[op.Name] = true
	}
	assert.True(t, len(seen) > 0, "no operation is declared")
}

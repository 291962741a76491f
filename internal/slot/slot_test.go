package slot

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func TestMain(m *testing.M) {
	assert.SeedProperties()
	m.Run()
}

// The expected slots come from CLUSTER KEYSLOT.
func TestOf_MatchesClusterKeySlot(t *testing.T) {
	for key, expected := range map[string]int{
		"a": 15495, "{a}{b}": 15495, "x{a}y": 15495, "}{a}": 15495, "{}": 15257, "{}{a}": 13650, "{{a}}": 10276, "{a": 10276, "": 0,
	} {
		assert.Equal(t, Of(key), expected)
	}
}

func TestColocatedKey_KeepsSlotAndPrefix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, key := range rapid.SliceOfN(rapid.StringMatching(`[{}a\x00é]{0,6}`), 20, 20).Draw(t, "keys") {
			colocated := ColocatedKey(key, ":x")
			assert.True(t, Of(colocated) == Of(key) && strings.HasPrefix(colocated, key) && strings.Contains(colocated, ":x"), "%q is not colocated with %q", colocated, key)
		}
	})
}

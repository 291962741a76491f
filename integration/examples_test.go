package integration_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// assertProgramPrints runs program in the root module's directory, and checks that it succeeds and
// that its output contains expected.
func assertProgramPrints(t *testing.T, expected, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = rootModuleDir
	output, err := cmd.CombinedOutput()
	assert.True(t, err == nil && strings.Contains(string(output), expected), "%v: %v\n%s", args, err, output)
}

func TestShopExample_LeavesNoKeys(t *testing.T) {
	t.Parallel()
	for _, release := range []servers.Release{servers.Redis88, servers.Redis74, servers.Redis62} {
		n := startNode(t, release)
		assertProgramPrints(t, "B9 C8 read as {Level:5 Delta:-7 Score:200}", "go", "run", "./examples/shop", "-addr", n.Addr())
		assert.Equal(t, n.mustDo("dbsize"), any(int64(0)))
	}
}

func TestCheckInstall(t *testing.T) {
	t.Parallel()
	assertProgramPrints(t, "Installed from zip.", "scripts/check-install", startNode(t, servers.Redis88).Addr())
}

// Building a layout at run time needs unexported names, so the test is in package packed.
func TestStore_RandomLayouts(t *testing.T) {
	t.Parallel()
	for _, release := range []servers.Release{servers.Redis88, servers.Redis62, servers.Valkey91} {
		assertProgramPrints(t, "--- PASS: TestStore_RandomLayouts", "go", "test", "./packed", "-count=1", "-v", "-run=RandomLayouts", "-rapid.checks=300", "-addr="+startNode(t, release).Addr())
	}
}

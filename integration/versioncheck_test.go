package integration_test

import (
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/versioncheck"
)

func TestChecker_Require_NoEvictionFollowsServerConfig(t *testing.T) {
	t.Parallel()
	for _, release := range []servers.Release{servers.Redis62, servers.Redis88, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			n := startNode(t, release, "maxmemory-policy volatile-lru")
			checker := assert.Must(versioncheck.New(n.admin))
			requireAfterConfigSet := func(name, value string) error {
				n.mustDo("config", "set", name, value)
				assert.Must(checker.Refresh(t.Context()))
				return checker.Require(t.Context(), versioncheck.NoEviction(), versioncheck.BitField, versioncheck.Scripts, versioncheck.Transactions)
			}
			assert.NoError(t, requireAfterConfigSet("maxmemory", "0"))
			assert.ErrorIs(t, requireAfterConfigSet("maxmemory", "100mb"), rediskit.ErrUnsupported)
			assert.NoError(t, requireAfterConfigSet("maxmemory-policy", "noeviction"))
			// Above maxmemory, the probes of write commands fail with OOM.
			assert.NoError(t, requireAfterConfigSet("maxmemory", "1"))
			n.mustDo("config", "set", "maxmemory", "0")

			withoutInfo := assert.Must(versioncheck.New(n.newACLClient(t, "+@all -info")))
			assert.ErrorIs(t, withoutInfo.Require(t.Context(), versioncheck.NoEviction()), rediskit.ErrDenied)
		})
	}
}

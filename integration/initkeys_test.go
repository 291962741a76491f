package integration_test

import (
	"errors"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func TestInitializer_Create_ChecksFieldTTLPermissionOfEachKey(t *testing.T) {
	t.Parallel()
	n := startNode(t, servers.Redis88)
	rdb := n.newACLClient(t, "+@all -hpexpire")
	n.mustDo("acl", "setuser", "app", "(~app:a +hpexpire)")
	newEntry := func(key string) initkeys.Entry {
		return initkeys.Hash(key, map[string]string{"f": "v"}).WithFieldTTL(time.Hour, "f")
	}
	initializer := assert.Must(initkeys.New(rdb))
	assert.ErrorIs(t, initializer.Create(t.Context(), newEntry("app:a"), newEntry("app:b")), rediskit.ErrDenied)
	assert.Equal(t, n.mustDo("dbsize"), any(int64(0)))
	assert.NoError(t, initializer.Create(t.Context(), initkeys.String("app:b", "v"), newEntry("app:a")))
}

func TestInitializer_Create_ReplacesMarkersAtomicallyOnMigratingSlot(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, servers.Redis88, false)
	ctx, rdb, keys := t.Context(), nodes.newClusterClient(t, time.Minute, false), []string{"{account}:a", "{account}:b"}
	var entries []initkeys.Entry
	for _, key := range keys {
		assert.NoError(t, rdb.HSet(ctx, key, "__rediskit__:f", "not found").Err())
		entries = append(entries, initkeys.Hash(key, map[string]string{"f": "v"}))
	}
	migration, initializer := startSlotMigration(nodes, keys[0]), assert.Must(initkeys.New(rdb))
	// Redis rejects a multi-key call with TRYAGAIN while only some of its keys are on the source.
	err := initializer.Create(ctx, entries...)
	assert.True(t, err != nil && !errors.Is(err, rediskit.ErrOutcomeUnknown), "expected a rejection, actual %v", err)
	migration.moveKey(keys[1])
	migration.complete()
	assert.NoError(t, initializer.Create(ctx, entries...))
	for _, key := range keys {
		assert.Equal(t, rdb.HGetAll(ctx, key).Val(), map[string]string{"f": "v"})
	}
}

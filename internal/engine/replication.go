package engine

import (
	"context"

	"github.com/rediskit/rediskit/internal/goredis"
)

// WaitForReplica waits, outside any batch, until a replica has every write that the primary of
// key has applied; see [goredis.Client.WaitForReplica]. replicationID is the master_replid that
// the primary reported together with the write.
//
// It returns nil at once if the endpoint is a proxy. A proxy may run WAIT on another connection
// or shard than the write, or close the connection, even if WithSingleServer is set.
func (h *Handle) WaitForReplica(ctx context.Context, key, replicationID string) error {
	if h.client.Topology == goredis.TopologySingleAddr {
		probingHandle := *h
		probingHandle.settings.SingleServer = false
		if rule, err := probingHandle.resolveKeyRule(ctx); err != nil || rule == ruleSameTag {
			return err
		}
	}
	return h.client.WaitForReplica(ctx, key, ColocatedKey(key, "wait", ComputeDigest(key, "replica")), replicationID)
}

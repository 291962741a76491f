package fieldcache

import (
	"cmp"
	"context"
)

// Shutdown waits until the loads and refreshes in progress have been stored. If ctx ends first,
// it cancels them, takes up to one more second to release their leases, and returns an error
// that matches ctx.Err(). Call it after the last request and before closing the client.
//
// Shutdown does not close the client, and may be called more than once. Afterwards the Cache
// still serves calls, but starts no refresh and cancels a load as soon as no caller waits for it.
//
// Shutdown also closes the connections of [WithInvalidation], after which all reads go to Redis.
func (c *Cache) Shutdown(ctx context.Context) (err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.Shutdown", "", "")
	defer span.End(&err)
	err = c.loads.Shutdown(ctx)
	if c.local.listener != nil {
		err = cmp.Or(err, c.local.listener.Shutdown(ctx))
	}
	return err
}

package fieldcache

import (
	"context"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/loadgroup"
)

// getRefreshWindow returns the remaining TTL at which a value is due for a refresh: the argument
// of WithRefreshAhead, limited to half of the shortest TTL that f writes. With WithTTLFrom that
// TTL is unknown here, so the fill stores the limit in a refresh marker.
func (f *Field[V]) getRefreshWindow() time.Duration {
	window, ttlMillis := time.Duration(f.refreshMillis)*time.Millisecond, f.ttlMillis
	if f.ttlOf != nil {
		ttlMillis = f.constantTTLMillis
	}
	if ttlMillis == 0 {
		return window
	}
	return min(window, time.Duration(float64(ttlMillis)*(1-f.jitter)/2*float64(time.Millisecond)))
}

// needsRefreshMarker reports whether a loaded value has a TTL of its own that is less than twice
// the refresh window.
func (f *Field[V]) needsRefreshMarker(ttl time.Duration) bool {
	return f.ttlOf != nil && ttl.Milliseconds()/2 < f.refreshMillis
}

func (f *Field[V]) isRefreshDue(ttl TTL) bool {
	return f.refreshMillis > 0 && ttl.State == Expiring && ttl.Remaining <= f.getRefreshWindow()
}

// newRefreshItem describes the refresh of the value whose encoding is text.
func newRefreshItem(key, text string, remainingTTL time.Duration) loadgroup.Item {
	return loadgroup.Item{Key: key, Replaces: computeDigest(text), RemainingTTL: remainingTTL}
}

// startRefresh reloads items in the background. The refresh is not part of the caller's trace.
func (f *Field[V]) startRefresh(ctx context.Context, items []loadgroup.Item, load loadFunc) {
	f.assignShards(ctx, items)
	f.cache.loads.Refresh(engine.WithoutTrace(ctx), f.newLoadRequest(load), items)
}

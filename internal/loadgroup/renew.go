package loadgroup

import (
	"context"
	"slices"
	"time"
)

const (
	// baseHeartbeatTimeout is how long the lease of a terminated process blocks other callers.
	baseHeartbeatTimeout = 2 * time.Second
	// renewalsPerTimeout lets a lease survive failed or late renewals.
	renewalsPerTimeout = 4
	// minLeaseTTL keeps a short pause of the process from deleting a short lease.
	minLeaseTTL = time.Second
	// maxLeaseDurations is the time, in lease durations, after which renewal stops.
	maxLeaseDurations = 10
)

// renewal is the state of the periodic renewal of a batch's leases.
type renewal struct {
	// isActive is false once the leases are known to be lost or have ended.
	isActive bool
	timer    *time.Timer
	// cancel cancels the latest call of LeaseStore.Renew. It is nil before the first.
	cancel context.CancelFunc
}

func (r *renewal) stopLocked() {
	if !r.isActive {
		return
	}
	r.isActive = false
	r.timer.Stop()
	if r.cancel != nil {
		r.cancel()
	}
}

// getHeartbeatTimeout grows with leaseCount, because a large batch is renewed less often.
func getHeartbeatTimeout(leaseCount int) time.Duration {
	return baseHeartbeatTimeout + renewalsPerTimeout*intervalPerKey*time.Duration(leaseCount-1)
}

func (b *batch) getTerms() Terms {
	return Terms{
		Duration: b.call.LeaseDuration, HeartbeatTimeout: getHeartbeatTimeout(len(b.leases)),
		TTL: max(b.call.LeaseDuration, minLeaseTTL), IsRefresh: b.call.isRefresh(),
	}
}

func (t Terms) getRenewalInterval() time.Duration {
	return min(t.HeartbeatTimeout, t.TTL) / renewalsPerTimeout
}

func (g *Group) startRenewalLocked(b *batch) {
	if !b.bypass {
		b.renewal = renewal{isActive: true, timer: time.AfterFunc(b.getTerms().getRenewalInterval(), func() { g.renewLeases(b) })}
	}
}

// renewLeases renews the leases of b once. It schedules the next renewal unless all are lost,
// or the load has run for maxLeaseDurations and minLeaseTTL.
func (g *Group) renewLeases(b *batch) {
	terms := b.getTerms()
	interval := terms.getRenewalInterval()
	deadline := b.acquiredAt.Add(max(maxLeaseDurations*terms.Duration, minLeaseTTL))
	terms.TTL = min(terms.TTL, time.Until(deadline))
	// The timeout leaves time for another attempt if this one is on an unresponsive connection.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(b.call.callerCtx), terms.HeartbeatTimeout/2)
	defer cancel()

	g.mu.Lock()
	b.renewal.cancel = cancel
	isActive := b.renewal.isActive
	g.mu.Unlock()

	nextAt := time.Now().Add(interval)
	mayBeHeld := isActive && terms.TTL > 0 &&
		slices.ContainsFunc(b.store.Renew(ctx, b.listLeases(), terms), func(c Confirmation) bool { return c.WasHeld || c.Err != nil })

	g.mu.Lock()
	defer g.mu.Unlock()
	if mayBeHeld && b.renewal.isActive {
		b.renewal.timer.Reset(min(time.Until(nextAt), time.Until(deadline)))
		return
	}
	b.renewal.isActive = false
	g.updateLoadLocked(b.load)
}

package counter

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// MaxClaims is the maximum number of claims in one TakeAll.
const MaxClaims = 256

// Claim is a request to [Quota.TakeAll] for N units of the quota at Key, within Limit.
type Claim struct {
	Key      string
	N, Limit int64
	// Window, if not zero, overrides the Quota's window for Key.
	Window Expiry
}

// Decision is the result of [Quota.TakeAll].
type Decision struct {
	// Allowed reports whether all claims were taken. If it is false, this call took none.
	Allowed bool
	// RetryAfter is the time until the windows of all claims in Refused have ended. It is zero
	// if Allowed or ExceedsLimit is true.
	RetryAfter time.Duration
	// ExceedsLimit reports that a claim's N is greater than its Limit, so no retry can succeed.
	ExceedsLimit bool
	// Refused contains the index of each claim that would have exceeded its limit.
	Refused []int
	// Usages contains each claim's usage after the call, in the order of the claims, with a
	// ticket if it was taken.
	Usages []Usage
}

// TakeAll takes all claims atomically, or none if any would exceed its limit. A rejection is
// not an error.
//
// It returns the errors of Take, with the failed claim's key in the OpError. No claims, more
// than MaxClaims, an invalid window or a duplicate key is ErrInvalid. Keys that one script cannot
// write are ErrCrossSlot; give them the same {hash tag}.
func (q *Quota) TakeAll(ctx context.Context, claims ...Claim) (Decision, error) {
	return q.takeAll(ctx, "counter.Quota.TakeAll", nil, claims)
}

// TakeAllOnce is TakeAll with a request id, and has the errors of [Quota.TakeOnce]. A replay must
// have the same keys and amounts, in any order. It takes only the claims that have been refunded
// since, all or none.
func (q *Quota) TakeAllOnce(ctx context.Context, id string, claims ...Claim) (Decision, error) {
	return q.takeAll(ctx, "counter.Quota.TakeAllOnce", &engine.Once{ID: id}, claims)
}

func (q *Quota) takeAll(ctx context.Context, name string, once *engine.Once, claims []Claim) (decision Decision, err error) {
	ctx, span := q.engine.Start(ctx, name, "", "")
	defer span.End(&err)
	if span.Key, err = checkClaims(claims); err != nil {
		return Decision{}, err
	}
	keys := make([]string, len(claims))
	for i, claim := range claims {
		keys[i] = claim.Key
	}
	if err := q.engine.CheckSameSlot(ctx, keys...); err != nil {
		return Decision{}, err
	}
	args := &claimsArgs{claims: claims, once: once}
	usages, err := q.takeClaims(ctx, args)
	if err != nil {
		span.Key = args.failedKey
		return Decision{}, err
	}
	decision = newDecision(claims, usages)
	span.MarkRejectedUnless(decision.Allowed)
	return decision, nil
}

// checkClaims validates the arguments of TakeAll.
func checkClaims(claims []Claim) (failedKey string, err error) {
	if len(claims) == 0 {
		return "", fail.Invalid("claims is empty")
	}
	if err := fail.CheckLimit("claims", len(claims), MaxClaims); err != nil {
		return "", err
	}
	for i, claim := range claims {
		err := checkTake(claim.N, claim.Limit)
		if claim.Window != (Expiry{}) {
			err = cmp.Or(err, claim.Window.validate("Claim.Window"))
		}
		if first := slices.IndexFunc(claims[:i], func(other Claim) bool { return other.Key == claim.Key }); first >= 0 {
			err = fail.Invalid("claims[%d] and claims[%d] have the same key", first, i)
		}
		if err != nil {
			return claim.Key, err
		}
	}
	return "", nil
}

func newDecision(claims []Claim, usages []Usage) Decision {
	decision := Decision{Usages: usages}
	for i, claim := range claims {
		if usages[i].Allowed || (bounds{max: claim.Limit}).checkAdd(usages[i].Used, claim.N) == nil {
			continue
		}
		decision.Refused = append(decision.Refused, i)
		decision.RetryAfter = max(decision.RetryAfter, usages[i].ResetsIn)
		decision.ExceedsLimit = decision.ExceedsLimit || claim.N > claim.Limit
	}
	decision.Allowed = len(decision.Refused) == 0
	if decision.ExceedsLimit {
		decision.RetryAfter = 0
	}
	return decision
}

package counter

import "math"

// bounds is an inclusive range.
type bounds struct{ min, max int64 }

var unbounded = bounds{math.MinInt64, math.MaxInt64}

// checkAdd returns a BoundError if value + delta is beyond the bound in the direction of delta.
// It must match checkAdd in lua/hash/check_add.lua.
func (b bounds) checkAdd(value, delta int64) error {
	sum := value + delta
	switch {
	case delta > 0 && (sum < value || sum > b.max):
		return &BoundError{Current: value, Delta: delta, Bound: b.max}
	case delta < 0 && (sum > value || sum < b.min):
		return &BoundError{Current: value, Delta: delta, Bound: b.min}
	}
	return nil
}

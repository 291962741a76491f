package packed

import (
	"slices"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// rangeCheck is the range of stored values of field for which no add of an update overflows.
// OVERFLOW FAIL is not sufficient: BITFIELD still applies the other operations, and creates the key.
type rangeCheck struct {
	field                *field
	minStored, maxStored int64
}

func (c rangeCheck) accepts(stored int64) bool { return c.minStored <= stored && stored <= c.maxStored }

// rangeTracker computes the rangeCheck of one field from its changes, in order.
type rangeTracker struct {
	rangeCheck
	// minResult and maxResult are the results of the changes so far on minStored and maxStored.
	minResult, maxResult int64
}

// applyChange reports false if c fails for every stored value.
func (t *rangeTracker) applyChange(c change) bool {
	if !c.isAdd {
		t.minResult, t.maxResult = c.operand, c.operand // Later adds are independent of the stored value.
		return !c.exceedsInt64 && t.field.canStore(c.operand)
	}
	return t.field.overflow != overflowFail || t.applyAdd(c.operand)
}

// applyAdd excludes the stored values for which adding delta overflows, and reports whether any remain.
func (t *rangeTracker) applyAdd(delta int64) bool {
	minValue, maxValue := t.field.getLimits()
	// Differences are unsigned, because the range of an i64 exceeds math.MaxInt64.
	if delta >= 0 {
		if uint64(maxValue-t.minResult) < uint64(delta) {
			return false
		}
		excess := int64(uint64(delta) - min(uint64(delta), uint64(maxValue-t.maxResult)))
		t.maxStored, t.maxResult = t.maxStored-excess, t.maxResult-excess
	} else {
		if uint64(t.maxResult-minValue) < uint64(-delta) {
			return false
		}
		excess := int64(uint64(-delta) - min(uint64(-delta), uint64(t.minResult-minValue)))
		t.minStored, t.minResult = t.minStored+excess, t.minResult+excess
	}
	t.minResult, t.maxResult = t.minResult+delta, t.maxResult+delta
	return true
}

// computeRangeChecks returns a check for each field that changes could overflow. It returns
// ErrOutOfRange if they overflow failedField for every stored value.
func computeRangeChecks(changes []change) (checks []rangeCheck, failedField string, err error) {
	trackers := make([]rangeTracker, 0, 8) // A constant capacity is allocated on the stack.
	for i, c := range changes {
		f := c.field
		if f == nil {
			return nil, "", fail.Invalid("ops[%d] must come from a handle of NewField or NewFlag", i)
		}
		index := slices.IndexFunc(trackers, func(t rangeTracker) bool { return t.field.offset == f.offset })
		if index < 0 {
			minValue, maxValue := f.getLimits()
			index = len(trackers)
			trackers = append(trackers, rangeTracker{rangeCheck{f, minValue, maxValue}, minValue, maxValue})
		}
		if !trackers[index].applyChange(c) {
			return nil, f.name, f.newRangeError()
		}
	}
	for _, t := range trackers {
		if minValue, maxValue := t.field.getLimits(); t.minStored != minValue || t.maxStored != maxValue {
			checks = append(checks, t.rangeCheck)
		}
	}
	return checks, "", nil
}

const argsPerRangeCheck = 10

// encodeArgs adds one element of the checks parameter of update.lua. A Lua number is exact only
// to 53 bits, so a field wider than 32 bits is split into a high and a low part. For a narrower
// field, both parts are the whole field.
func (c rangeCheck) encodeArgs(r *engine.Request) {
	high, low := c.field.bitRange, c.field.bitRange
	splitValue := func(value int64) (int64, int64) { return value, value }
	if high.width > 32 {
		high.width -= 32
		low = bitRange{offset: high.getEnd(), width: 32}
		splitValue = func(value int64) (int64, int64) { return value >> 32, value & (1<<32 - 1) }
	}
	acceptsDefault := 0
	if c.accepts(c.field.defaultValue) {
		acceptsDefault = 1
	}
	minHigh, minLow := splitValue(c.minStored)
	maxHigh, maxLow := splitValue(c.maxStored)
	r.Args(c.field.since.minor, acceptsDefault, high.getTypeArg(), high.offset, low.getTypeArg(), low.offset,
		minHigh, minLow, maxHigh, maxLow)
}

package model

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

const (
	quotaLimit  = 8
	windowHours = 2
	// idleKeyIndex is the key with an Idle window. The other key has a fixed Window.
	idleKeyIndex = 1
)

var quotaWindows = [keyCount]counter.Expiry{counter.Window(hoursToDuration(windowHours)), idleKeyIndex: counter.Idle(hoursToDuration(windowHours))}

// errOverQuota represents a Usage that is not allowed. Like any rejection, it changes
// nothing and stores no receipt.
var errOverQuota = errors.New("the limit is exceeded")

// take is the model of one allowed take. Tickets are random, so the model records each one
// from the first call that returns it.
type take struct {
	amount int8 // zero once it is settled
	ticket counter.Ticket
}

type usage struct {
	allowed         bool
	used, remaining int64
	resetsInHours   int
}

// takeReceipt is the model of a receipt. serial identifies the call that stored it.
type takeReceipt struct {
	arguments string
	usage     usage
	serial    int
}

// quotaKey is the model of one quota.
type quotaKey struct {
	used      int64
	hoursLeft int             // 0 while no window is open
	takes     [maxSerial]take // by the serial of the call
	receipts  [idCount]takeReceipt
}

// endWindow invalidates the tickets, keeps the receipts, and reports whether a window was open.
func (keyIndex *quotaKey) endWindow() bool {
	wasOpen := keyIndex.hoursLeft > 0
	keyIndex.used, keyIndex.hoursLeft = 0, 0
	for serial := range keyIndex.takes {
		keyIndex.takes[serial].amount = 0
	}
	return wasOpen
}

type quotaState [keyCount]quotaKey

// ticket is a Ticket with the index of its key.
type ticket struct {
	counter.Ticket
	keyIndex int
}

// quotaHandles contains a handle for the window of each key, and the tickets that any caller may settle.
type quotaHandles struct {
	byKey  [keyCount]*counter.Quota
	direct redis.UniversalClient

	mu      sync.Mutex
	tickets map[string][]ticket // by the prefix of the history
}

func (q *quotaHandles) sampleTicket(gen generator) ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.tickets[gen.prefix][gen.IntN(len(q.tickets[gen.prefix]))]
}

// noID is the request id of a call that is not a Once form.
const noID requestID = -1

// newTakeCall returns a call of Take, TakeAll or a Once form, as selected by all and id.
func (q *quotaHandles) newTakeCall(gen generator, all bool, id requestID, limit int64) call[quotaState] {
	keyIndexes := []int{gen.IntN(keyCount)}
	if all && !gen.sampleOneIn(4) {
		keyIndexes = []int{0, 1}
	}
	var claims []counter.Claim
	for _, keyIndex := range keyIndexes {
		claims = append(claims, counter.Claim{Key: gen.getKey(keyIndex), N: gen.sampleInRange(1, 3), Limit: limit, Window: quotaWindows[keyIndex]})
	}
	arguments, tickets := formatArguments(all, keyIndexes, claims[0].N, claims[len(keyIndexes)-1].N), make([]counter.Ticket, len(keyIndexes))
	run := func(ctx context.Context) (usages []usage, err error) {
		decision, err := sendTake(ctx, q.byKey[keyIndexes[0]], all, id, claims)
		if err != nil {
			return nil, err
		}
		if !decision.Allowed {
			return nil, errOverQuota
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		for i, u := range decision.Usages {
			tickets[i], usages = u.Ticket, append(usages, usage{true, u.Used, u.Remaining, roundToHours(u.ResetsIn)})
			q.tickets[gen.prefix] = append(q.tickets[gen.prefix], ticket{u.Ticket, keyIndexes[i]})
		}
		return usages, nil
	}
	return newAtomicCall(arguments+formatArguments("limit", limit, "id", id), run, func(s *quotaState) (usages []usage, rejection error) {
		for i, keyIndex := range keyIndexes {
			var receipt takeReceipt
			if id != noID {
				receipt = s[keyIndex].receipts[id]
			}
			if receipt.arguments == "" {
				s[keyIndex].used += claims[i].N
				if keyIndex == idleKeyIndex || s[keyIndex].hoursLeft == 0 {
					s[keyIndex].hoursLeft = windowHours
				}
				receipt = takeReceipt{arguments, usage{true, s[keyIndex].used, limit - s[keyIndex].used, s[keyIndex].hoursLeft}, gen.serial}
				s[keyIndex].takes[gen.serial] = take{amount: int8(claims[i].N)}
			}
			switch {
			case receipt.arguments != arguments:
				return nil, rediskit.ErrInvalid
			case receipt.usage.remaining < 0:
				rejection = errOverQuota
			case id != noID:
				s[keyIndex].receipts[id] = receipt
			}
			if known := &s[keyIndex].takes[receipt.serial].ticket; *known == "" {
				*known = tickets[i]
			} else if tickets[i] != "" && tickets[i] != *known {
				return nil, errors.New("a replay has another ticket")
			}
			usages = append(usages, receipt.usage)
		}
		return usages, rejection
	})
}

func sendTake(ctx context.Context, q *counter.Quota, all bool, id requestID, claims []counter.Claim) (counter.Decision, error) {
	var (
		u   counter.Usage
		err error
	)
	switch c := claims[0]; {
	case all && id == noID:
		return q.TakeAll(ctx, claims...)
	case all:
		return q.TakeAllOnce(ctx, id.String(), claims...)
	case id == noID:
		u, err = q.Take(ctx, c.Key, c.N, c.Limit)
	default:
		u, err = q.TakeOnce(ctx, c.Key, c.N, c.Limit, id.String())
	}
	return counter.Decision{Allowed: u.Allowed, Usages: []counter.Usage{u}}, err
}

func newQuotaTakeOperation(all, once bool) func(*quotaHandles, generator) call[quotaState] {
	return func(q *quotaHandles, gen generator) call[quotaState] {
		// The limit is sampled before the request id, so that a replay may have a different one.
		limit, id := gen.sampleInRange(quotaLimit-1, quotaLimit), noID
		if once {
			id, gen = gen.sampleRequest()
		}
		return q.newTakeCall(gen, all, id, limit)
	}
}

func newQuotaSettleCall(t ticket, actual int64, settle func(context.Context) (bool, error)) call[quotaState] {
	return newAtomicCall(formatArguments(t.keyIndex, t.Ticket, actual), settle, func(s *quotaState) (bool, error) {
		key := &s[t.keyIndex]
		serial := slices.IndexFunc(key.takes[:], func(other take) bool { return other.ticket == t.Ticket })
		if serial < 0 || key.takes[serial].amount == 0 {
			return false, nil
		}
		key.used += actual - int64(key.takes[serial].amount)
		key.takes[serial].amount = 0
		for id, receipt := range key.receipts {
			if actual == 0 && receipt.serial == serial {
				key.receipts[id] = takeReceipt{}
			}
		}
		return true, nil
	})
}

// newQuotaPeekCall has two steps, because Peek reads the count and the TTL with two commands.
func newQuotaPeekCall(q *quotaHandles, gen generator, keyIndex int) call[quotaState] {
	return newMultiResultCall(formatArguments(keyIndex), 2,
		func(ctx context.Context) ([]usage, error) {
			u, err := q.byKey[keyIndex].Peek(ctx, gen.getKey(keyIndex), quotaLimit)
			return []usage{{allowed: u.Allowed, used: u.Used, remaining: u.Remaining}, {resetsInHours: roundToHours(u.ResetsIn)}}, err
		},
		func(s *quotaState, resultIndex int) usage {
			if resultIndex == 1 {
				return usage{resetsInHours: s[keyIndex].hoursLeft}
			}
			return usage{allowed: s[keyIndex].used < quotaLimit, used: s[keyIndex].used, remaining: max(quotaLimit-s[keyIndex].used, 0)}
		})
}

var quotaSpec = modelSpec[*quotaHandles, quotaState]{
	newHandles: func(rdb, direct redis.UniversalClient) *quotaHandles {
		q := &quotaHandles{direct: direct, tickets: map[string][]ticket{}}
		for keyIndex, window := range quotaWindows {
			q.byKey[keyIndex] = assert.Must(counter.NewQuota(rdb, window))
		}
		return q
	},
	useHashTag:  true,
	initialCall: newQuotaTakeOperation(false, false), // This guarantees a ticket to settle.
	finalReads: func(q *quotaHandles, gen generator) []call[quotaState] {
		return []call[quotaState]{newQuotaPeekCall(q, gen, 0), newQuotaPeekCall(q, gen, 1)}
	},
	coalescedOperation: "Quota.Take",
	operations: map[string]func(*quotaHandles, generator) call[quotaState]{
		"Quota.Take": newQuotaTakeOperation(false, false), "Quota.TakeOnce": newQuotaTakeOperation(false, true),
		"Quota.TakeAll": newQuotaTakeOperation(true, false), "Quota.TakeAllOnce": newQuotaTakeOperation(true, true),
		"Quota.Refund": func(q *quotaHandles, gen generator) call[quotaState] {
			t := q.sampleTicket(gen)
			return newQuotaSettleCall(t, 0, func(ctx context.Context) (bool, error) {
				return q.byKey[t.keyIndex].Refund(ctx, gen.getKey(t.keyIndex), t.Ticket)
			})
		},
		"Quota.Settle": func(q *quotaHandles, gen generator) call[quotaState] {
			t, actual := q.sampleTicket(gen), gen.sampleInRange(0, 4)
			return newQuotaSettleCall(t, actual, func(ctx context.Context) (bool, error) {
				return q.byKey[t.keyIndex].Settle(ctx, gen.getKey(t.keyIndex), t.Ticket, actual)
			})
		},
		"Quota.Reset": func(q *quotaHandles, gen generator) call[quotaState] {
			keyIndex, key := gen.sampleKey()
			return newErrorOnlyCall(formatArguments(keyIndex),
				func(ctx context.Context) error { return q.byKey[keyIndex].Reset(ctx, key) },
				func(s *quotaState) error {
					s[keyIndex].endWindow()
					return nil
				})
		},
		"the window ends": func(q *quotaHandles, gen generator) call[quotaState] {
			keyIndex, key := gen.sampleKey()
			return newExpireKeyCall(q.direct, keyIndex, key, func(s *quotaState) bool { return s[keyIndex].endWindow() })
		},
		"the TTL decreases": func(q *quotaHandles, gen generator) call[quotaState] {
			keyIndex, key := gen.sampleKey()
			return newAgeKeyCall(q.direct, keyIndex, key, func(s *quotaState) *int { return &s[keyIndex].hoursLeft })
		},
		"Quota.Peek": func(q *quotaHandles, gen generator) call[quotaState] {
			return newQuotaPeekCall(q, gen, gen.IntN(keyCount))
		},
	},
}

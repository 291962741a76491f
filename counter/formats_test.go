package counter_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// The next two tests store the records that docs/formats.md describes, and check that the library
// decodes them. Users have such data, so the literals must never change.

func TestHash_AddOnce_StoresDocumentedReceipt(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const fingerprint = "0f0e930aad3a56ffbefa68be116ee3f0"
		untagged := strings.NewReplacer("{", "", "}", "").Replace(e.Prefix)
		for key, receipt := range map[string]string{
			e.Prefix: e.Prefix + ":rk:once:" + computeDigest(e.Prefix, "id"),
			untagged: untagged + "{" + untagged + "}:rk:once:" + computeDigest(untagged, "id"),
		} {
			e.Do("set", receipt, fingerprint+"40")
			assert.Equal(e, assert.Must(newHash(e).AddOnce(e.Ctx, key, "f", 2, "id")), 42)
			assert.Equal(e, e.Exists(key), false)
			e.Do("del", receipt)
			assert.Must(newHash(e).AddOnce(e.Ctx, key, "f", 2, "id"))
			assert.Equal(e, e.Do("get", receipt), fingerprint+"0")
			e.AssertTTLNear(e.KeyTTL(receipt), time.Hour)
		}
	})
}

func TestQuota_Refund_OpensDocumentedFormat1(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		quota := e.Key("quota")
		e.Do("hset", quota, "used", 5, "window", 77, "refund:a", 1)
		assert.Equal(e, []bool{assert.Must(newQuota(e, time.Hour).Refund(e.Ctx, quota, "77.a.1")), assert.Must(newQuota(e, time.Hour).Refund(e.Ctx, quota, "77.b.2"))}, []bool{false, true})
	})
}

// The remaining tests load testdata/format1.json and format2.json. In each fixture another write
// followed the one with a request id, so only the receipt contains the first result.

func forEachFormat[Result any](e *suite.Env, name string, check func(Result)) {
	for _, file := range []string{"format1", "format2"} {
		suite.ForEachFixtureResult(e, file, name, check)
	}
}

func TestHash_AddOnce_ReplaysStoredReceipts(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h := newHash(e)
		forEachFormat(e, "Hash.AddOnce", func(r firstResult[int64]) {
			assert.Equal(e, assert.Must(h.AddOnce(e.Ctx, r.Key, "f", 3, "id")), r.First)
			assert.ErrorIs(e, assert.GetError(h.AddOnce(e.Ctx, r.Key, "f", 4, "id")), rediskit.ErrInvalid)
			assert.Equal(e, assert.Must(h.All(e.Ctx, r.Key)), map[string]int64{"f": r.First + 10})
		})
		suite.ForEachFixtureResult(e, "format1", "Hash.AddOnce on the empty key", func(first int64) {
			assert.Equal(e, assert.Must(h.AddOnce(e.Ctx, "", "format1", 2, "format1")), first)
			assert.Equal(e, assert.Must(h.Has(e.Ctx, "", "format1")), false)
		})
	})
}

func TestHash_AddAllOnce_ReplaysStoredReceipts(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, deltas := newHash(e), map[string]int64{"b": -7, "": 1, fixtureText: math.MaxInt64, "zero": 0}
		forEachFormat(e, "Hash.AddAllOnce", func(r firstResult[map[string]int64]) {
			assert.Equal(e, assert.Must(h.AddAllOnce(e.Ctx, r.Key, deltas, "id")), r.First)
			assert.ErrorIs(e, assert.GetError(h.AddAllOnce(e.Ctx, r.Key, map[string]int64{"b": -7}, "id")), rediskit.ErrInvalid)
			assert.Equal(e, assert.Must(h.All(e.Ctx, r.Key)), map[string]int64{"b": 8, "": 1, fixtureText: math.MaxInt64, "zero": 0})
		})
	})
}

// storedUsage is the JSON form of Usage in the fixtures.
type storedUsage struct {
	Allowed         bool
	Used, Remaining int64
	ResetsIn        string
	Ticket          counter.Ticket
}

func toStoredUsage(u counter.Usage) storedUsage {
	return storedUsage{u.Allowed, u.Used, u.Remaining, u.ResetsIn.String(), u.Ticket}
}

func TestQuota_OpensStoredCountsTicketsAndRefunds(t *testing.T) {
	type results struct {
		Key                           string
		EarlierWindow, Kept, Refunded counter.Ticket
		KeptOnce, RefundedOnce        storedUsage
	}
	suite.Run(t, func(e *suite.Env) {
		const limit = 20
		q := newQuota(e, 5*time.Hour) // The stored TTL of one hour must be preserved.
		forEachFormat(e, "quota", func(r results) {
			refund := func(ticket counter.Ticket) bool { return assert.Must(q.Refund(e.Ctx, r.Key, ticket)) }
			assertUsage := func(expected string) {
				e.Helper()
				usage := assert.Must(q.Peek(e.Ctx, r.Key, limit))
				assert.Equal(e, formatUsage(usage), expected)
				e.AssertTTLNear(usage.ResetsIn.Milliseconds(), time.Hour)
			}
			assertReplaysAndSettledTickets := func() {
				assert.Equal(e, toStoredUsage(assert.Must(q.TakeOnce(e.Ctx, r.Key, 4, limit, "kept"))), r.KeptOnce)
				// A refunded take is evaluated again, and gets a new ticket.
				retaken := assert.Must(q.TakeOnce(e.Ctx, r.Key, 1, limit, "refunded"))
				assert.True(e, retaken.Ticket != r.RefundedOnce.Ticket && assert.Must(q.Refund(e.Ctx, r.Key, retaken.Ticket)), "unexpected result %+v", retaken)
				assert.ErrorIs(e, assert.GetError(q.TakeOnce(e.Ctx, r.Key, 5, limit, "kept")), rediskit.ErrInvalid)
				assert.Equal(e, []bool{refund(r.EarlierWindow), refund(r.Refunded), refund(r.RefundedOnce.Ticket)}, []bool{false, false, false})
			}

			assertReplaysAndSettledTickets()
			assertUsage("true 7 13")
			assert.Equal(e, []bool{refund(r.Kept), refund(r.Kept)}, []bool{true, false})
			assertUsage("true 4 16")

			// Stored tickets remain valid after a new take in the same window.
			assert.Equal(e, formatUsage(assert.Must(q.Take(e.Ctx, r.Key, 17, limit))), "false 4 16")
			newTicket := assert.Must(q.Take(e.Ctx, r.Key, 5, limit)).Ticket
			assertReplaysAndSettledTickets()
			assertUsage("true 9 11")
			assert.Equal(e, []bool{refund(r.Kept), refund(r.KeptOnce.Ticket), refund(r.KeptOnce.Ticket)}, []bool{false, true, false})
			assertUsage("true 5 15")
			assert.Equal(e, refund(newTicket), true)
			assertUsage("true 0 20")
		})
	})
}

func TestQuota_TakeAllOnce_ReplaysStoredReceipts(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q := newQuota(e, time.Hour)
		suite.ForEachFixtureResult(e, "format2", "Quota.TakeAllOnce", func(r firstResult[[]storedUsage]) {
			kept, refunded := counter.Claim{Key: r.Key, N: 2, Limit: 9}, counter.Claim{Key: r.Key + ":org", N: 3, Limit: 9}
			assert.ErrorIs(e, assert.GetError(q.TakeAllOnce(e.Ctx, "id", kept)), rediskit.ErrInvalid)
			usages := assert.Must(q.TakeAllOnce(e.Ctx, "id", refunded, kept)).Usages
			assert.Equal(e, toStoredUsage(usages[1]), r.First[0])
			assert.True(e, usages[0].Allowed && usages[0].Ticket != r.First[1].Ticket, "the refunded claim was not taken again: %+v", usages[0])
			assert.Equal(e, []string{e.Hash(kept.Key)["used"], e.Hash(refunded.Key)["used"]}, []string{"2", "3"})
			assert.Equal(e, assert.Must(q.Refund(e.Ctx, refunded.Key, r.First[1].Ticket)), false)
			assert.Equal(e, assert.Must(q.Refund(e.Ctx, kept.Key, r.First[0].Ticket)), true)
		})
	})
}

func TestHash_Drain_OpensStoredBatch(t *testing.T) {
	type storedBatch struct {
		Key, BatchID string
		Counts       map[string]int64
	}
	suite.Run(t, func(e *suite.Env) {
		h := newHash(e)
		suite.ForEachFixtureResult(e, "format2", "Hash.Drain", func(stored storedBatch) {
			var actual []storedBatch
			for range 3 {
				assert.NoError(e, h.Drain(e.Ctx, stored.Key, func(_ context.Context, batchID string, counts map[string]int64) error {
					actual = append(actual, storedBatch{stored.Key, batchID, counts})
					return nil
				}))
			}
			assert.Equal(e, len(actual), 2)
			assert.Equal(e, actual[0], stored)
			assert.Equal(e, actual[1].Counts, map[string]int64{"later": 7})
		})
	})
}

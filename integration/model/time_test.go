package model

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// A history cannot wait for a TTL to elapse, because the model would not know when that happened.
// TTLs are therefore whole hours, and the calls in this file simulate elapsed time: each changes a
// TTL atomically, through the client without injected faults. They do not affect a key or a field
// that has no TTL.

// agedTTLHours is a key's TTL after newAgeKeyCall. It is shorter than every TTL that the library
// sets on such a key.
const agedTTLHours = 1

func hoursToDuration(count int) time.Duration { return time.Duration(count) * time.Hour }

func roundToHours(d time.Duration) int { return int(d.Round(time.Hour) / time.Hour) }

// shortenTTL sets key's TTL to ttl if it has one, and reports whether it had.
func shortenTTL(ctx context.Context, direct redis.UniversalClient, key string, ttl time.Duration) (bool, error) {
	return direct.Do(context.WithoutCancel(ctx), "pexpire", key, ttl.Milliseconds(), "xx").Bool()
}

// newExpireKeyCall expires key, whose index is keyIndex. model reports whether the key had a TTL.
func newExpireKeyCall[S any](direct redis.UniversalClient, keyIndex int, key string, model func(*S) bool) call[S] {
	return newAtomicCall(formatArguments(keyIndex),
		func(ctx context.Context) (bool, error) { return shortenTTL(ctx, direct, key, 0) },
		func(s *S) (bool, error) { return model(s), nil })
}

// newAgeKeyCall shortens key's TTL to agedTTLHours, so that a later renewal is observable.
// getTTLHours returns the key's TTL in the model, which is zero for none.
func newAgeKeyCall[S any](direct redis.UniversalClient, keyIndex int, key string, getTTLHours func(*S) *int) call[S] {
	return newAtomicCall(formatArguments(keyIndex),
		func(ctx context.Context) (bool, error) {
			return shortenTTL(ctx, direct, key, hoursToDuration(agedTTLHours))
		},
		func(s *S) (bool, error) {
			ttlHours := getTTLHours(s)
			*ttlHours = min(*ttlHours, agedTTLHours)
			return *ttlHours > 0, nil
		})
}

// newKeyTTLCall reads key's TTL in hours.
func newKeyTTLCall[S any](direct redis.UniversalClient, keyIndex int, key string, getTTLHours func(*S) *int) call[S] {
	return newAtomicCall(formatArguments("TTL of", keyIndex),
		func(ctx context.Context) (int, error) {
			ttl, err := direct.PTTL(context.WithoutCancel(ctx), key).Result()
			return roundToHours(ttl), err
		},
		func(s *S) (int, error) { return *getTTLHours(s), nil })
}

// expireField expires field if it has a TTL, and reports whether it had.
func expireField(ctx context.Context, direct redis.UniversalClient, key, field string) (bool, error) {
	const deleted = 2
	codes, err := direct.Do(context.WithoutCancel(ctx), "hpexpire", key, 0, "xx", "fields", 1, field).Int64Slice()
	return len(codes) == 1 && codes[0] == deleted, err
}

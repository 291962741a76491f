package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/versioncheck"
)

// must is for declarations, which fail only on a bug in this file.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (s *shop) probeServer(ctx context.Context) error {
	report, err := must(versioncheck.New(s.rdb)).Report(ctx)
	if err != nil {
		return err
	}
	s.printf("%s %v: field TTLs %s, HGETEX %s", report.Nodes[0].Server, report.Nodes[0].Version,
		report.Status(versioncheck.FieldTTL), report.Status(versioncheck.HGetEx))
	return nil
}

func (s *shop) createAccount(ctx context.Context) error {
	keys := must(initkeys.New(s.rdb))
	profile, quota := initkeys.String(s.newKey("profile"), "basic"), initkeys.String(s.newKey("quota"), "100")
	if err := keys.Create(ctx, profile, quota); err != nil {
		return err
	}
	s.printf("created the profile and the quota together")
	err := keys.Create(ctx, profile, initkeys.String(s.newKey("wallet"), "0"))
	conflict, ok := errors.AsType[*initkeys.ConflictError](err)
	if !ok {
		return errors.Join(errors.New("expected a conflict"), err)
	}
	s.printf("a second attempt wrote nothing: %s exists, %s does not", conflict.Existing, conflict.Missing)
	return nil
}

func (s *shop) countDaily(ctx context.Context) error {
	counts, key := must(counter.New(s.rdb, counter.WithExpiry(counter.Daily(time.UTC)))), s.newKey("daily")
	for range 2 {
		n, err := counts.Add(ctx, key, "completed", 1)
		if err != nil {
			return err
		}
		s.printf("completed today: %d", n)
	}
	if err := s.rdb.HSet(ctx, key, "completed", "unknown").Err(); err != nil {
		return err
	}
	_, err := counts.AddChecked(ctx, key, "completed", 1)
	valueErr, ok := errors.AsType[*counter.ValueError](err)
	if !ok {
		return errors.Join(errors.New("expected a rejection"), err)
	}
	s.printf("other code stored %q: the next add is rejected, and the value stays", valueErr.Value)
	return nil
}

func (s *shop) fillCart(ctx context.Context) error {
	const item = "product:01"
	cart, hashKey, jsonKey := must(counter.NewCart(s.rdb)), s.newKey("cart"), s.newKey("cart-json")
	var byJSON counter.Items
	readJSON := func(into *counter.Items) error {
		data, err := s.rdb.Get(ctx, jsonKey).Bytes()
		if err != nil {
			return err
		}
		return json.Unmarshal(data, into)
	}
	err := errors.Join(
		s.rdb.Set(ctx, jsonKey, "{}", time.Hour).Err(),
		addConcurrently(func() error {
			_, err := cart.Add(ctx, hashKey, item, 1)
			return err
		}),
		addConcurrently(func() error {
			var items counter.Items
			if err := readJSON(&items); err != nil {
				return err
			}
			items[item]++
			return s.rdb.Set(ctx, jsonKey, must(json.Marshal(items)), time.Hour).Err()
		}),
		readJSON(&byJSON),
	)
	if err != nil {
		return err
	}
	byHash, err := cart.Items(ctx, hashKey)
	if err != nil {
		return err
	}
	s.printf("%d goroutines add one item %d times in total", callerCount, addCount)
	s.printf("hash:                   %4d", byHash[item])
	s.printf("JSON read-modify-write: %4d (%d lost)", byJSON[item], addCount-byJSON[item])
	return nil
}

const callerCount, addCount = 50, 5000

// addConcurrently calls add addCount times from callerCount goroutines, and returns the first error.
func addConcurrently(add func() error) error {
	var group sync.WaitGroup
	errs := make([]error, callerCount)
	for caller := range callerCount {
		group.Go(func() {
			for i := 0; i < addCount/callerCount && errs[caller] == nil; i++ {
				errs[caller] = add()
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}

func (s *shop) cacheSession(ctx context.Context) error {
	cache, key := must(fieldcache.New(s.rdb, fieldcache.WithKeyTTL(time.Hour))), s.newKey("user")
	profile := must(fieldcache.NewField(cache, "profile", fieldcache.String(), fieldcache.Fixed(24*time.Hour)))
	hint := must(fieldcache.NewField(cache, "session_hint", fieldcache.String(), fieldcache.Sliding(30*time.Minute)))
	flag := must(fieldcache.NewField(cache, "feature_flag", fieldcache.String(), fieldcache.Fixed(15*time.Minute)))
	err := cache.Write(ctx, key, profile.To("basic"), hint.To("welcome"))
	if err != nil {
		return err
	}
	loadCount := 0
	for range 3 {
		if _, err := flag.GetOrLoad(ctx, key, func(context.Context) (string, error) { loadCount++; return "checkout-v2", nil }); err != nil {
			return err
		}
	}
	s.printf("3 reads of feature_flag, %d load from its source", loadCount)
	value, _, err := hint.Get(ctx, key)
	if err != nil {
		return err
	}
	s.printf("reading session_hint returned %q and renewed it", value)
	audit, err := cache.Audit(ctx, key, 0)
	for _, name := range slices.Sorted(maps.Keys(audit.Fields)) {
		line := fmt.Sprintf("%-13s %s", name, audit.Fields[name].State)
		if remaining := audit.Fields[name].Remaining; remaining > 0 {
			line += fmt.Sprint(" in ", remaining.Round(time.Minute))
		}
		s.printf("%s", line)
	}
	return err
}

type playerStats struct {
	Level uint8 `packed:"u3@0"`
	Delta int8  `packed:"i5@3"`
	Score uint8 `packed:"u8@8"`
}

func (s *shop) packStats(ctx context.Context) error {
	layout, key := must(packed.NewLayout[playerStats]()), s.newKey("stats")
	store := must(packed.New(s.rdb, layout))
	if err := store.Set(ctx, key, playerStats{5, -7, 200}); err != nil {
		return err
	}
	level, score := must(packed.NewField[uint8](layout, "Level")), must(packed.NewField[uint8](layout, "Score"))
	if _, err := store.Update(ctx, key, level.Add(1), score.Add(-500)); !errors.Is(err, rediskit.ErrOutOfRange) {
		return errors.Join(errors.New("expected a rejection"), err)
	}
	stats, _, err := store.Get(ctx, key)
	if err != nil {
		return err
	}
	s.printf("a level-up that costs 500 points is rejected as a whole")
	s.printf("bytes % X read as %+v", s.rdb.Get(ctx, key).Val(), stats)
	return nil
}

package redistest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/redistest"
)

func ExampleRun() {
	server, _ := redistest.Run()
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	fmt.Println(rdb.BitField(context.Background(), "bits", "incrby", "u4", 0, 17).Result())
	// Output: [1] <nil>
}

func TestSessionExpires(t *testing.T) {
	server := redistest.Start(t)
	server.PoseAs(redistest.Redis74)

	cache, _ := fieldcache.New(server.NewClient(t))
	user, _ := fieldcache.NewField(cache, "user", fieldcache.Int64(), fieldcache.Sliding(time.Hour))
	if err := user.Set(t.Context(), "session:a1", 42); err != nil {
		t.Fatal(err)
	}
	server.FastForward(time.Hour)
	if _, found, err := user.Get(t.Context(), "session:a1"); found || err != nil {
		t.Fatalf("found %v, error %v", found, err)
	}
}

func TestQuotaResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := redistest.StartInMemory(t)
		server.FollowRealTime()

		quota, _ := counter.NewQuota(server.NewClient(t), counter.Window(time.Hour))
		if _, err := quota.Take(t.Context(), "api:42", 100, 100); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour) // returns immediately
		if usage, err := quota.Peek(t.Context(), "api:42", 100); usage.Used != 0 || err != nil {
			t.Fatalf("used %d, error %v", usage.Used, err)
		}
	})
}

func TestLostReply(t *testing.T) {
	server := redistest.Start(t)
	rdb := server.NewClient(t)
	views, _ := counter.New(rdb)

	server.LoseNextReply()
	_, err := views.Add(t.Context(), "views", "home", 1)
	if !errors.Is(err, rediskit.ErrOutcomeUnknown) {
		t.Fatalf("unexpected error: %v", err)
	}
	if stored := rdb.HGet(t.Context(), "views", "home").Val(); stored != "1" {
		t.Fatalf("stored %q", stored)
	}
}

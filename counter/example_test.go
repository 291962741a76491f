package counter_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/sample"
)

func ExampleHash() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	seats, _ := counter.New(rdb, counter.WithBounds(0, 100), counter.WithExpiry(counter.Idle(24*time.Hour)))
	fmt.Println(seats.AddAll(ctx, "show:7", map[string]int64{"stalls": 98, "circle": 10}))

	_, err := seats.Add(ctx, "show:7", "stalls", 3)
	if boundErr, ok := errors.AsType[*counter.BoundError](err); ok {
		fmt.Println(boundErr.Bound-boundErr.Current, "seats left")
	}
	// Output:
	// map[circle:10 stalls:98] <nil>
	// 2 seats left
}

func ExampleWithFieldExpiry() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	attempts, _ := counter.New(rdb, counter.WithBounds(0, 2), counter.WithFieldExpiry(counter.Window(15*time.Minute)))
	for range 3 {
		_, err := attempts.Add(ctx, "logins:alice", "203.0.113.7", 1)
		fmt.Println("locked out:", err != nil) // ErrOutOfRange at the bound. Any other error also denies the login.
	}
	// Output:
	// locked out: false
	// locked out: false
	// locked out: true
}

func ExampleHash_GetStruct() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	type stats struct {
		Wins   int   `redis:"wins"`
		Losses int   `redis:"losses"`
		Level  uint8 `redis:"level"`
	}
	counts, _ := counter.New(rdb)
	_, _ = counts.AddAll(ctx, "player:42", map[string]int64{"wins": 3, "level": 7})
	fmt.Println(counts.GetStruct[stats](ctx, "player:42"))
	// Output: {3 0 7} <nil>
}

func ExampleHash_Repair() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	rdb.HSet(ctx, "user:42:daily", "completed", "007")

	counts, _ := counter.New(rdb)
	invalid, _ := counts.Validate(ctx, "user:42:daily")
	for _, field := range invalid {
		repaired, _ := counts.Repair(ctx, "user:42:daily", field, 7)
		fmt.Println(field.Field, field.Value, repaired)
	}
	// Output: completed 007 true
}

func ExampleQuota() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	exports, _ := counter.NewQuota(rdb, counter.Daily(time.UTC))
	first, _ := exports.Take(ctx, "exports:42", 8, 10)
	second, _ := exports.Take(ctx, "exports:42", 5, 10)
	fmt.Println(first.Allowed, second.Allowed, second.Remaining)

	fmt.Println(exports.Refund(ctx, "exports:42", first.Ticket)) // The export failed.
	// Output:
	// true false 2
	// true <nil>
}

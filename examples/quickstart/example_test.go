package main

import (
	"context"
	"fmt"
	"time"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/sample"
	"github.com/rediskit/rediskit/packed"
)

func Example_cachedField() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	cache, _ := fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))
	defer func() { _ = cache.Shutdown(ctx) }()
	plan, _ := fieldcache.NewField(cache, "plan", fieldcache.String(), fieldcache.Fixed(10*time.Minute))
	value, err := plan.GetOrLoad(ctx, "user:42", func(context.Context) (string, error) {
		return "basic", nil // On a miss, one caller among all processes runs this.
	})

	fmt.Println(value, err)
	// Output: basic <nil>
}

func Example_packedLayout() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	type Player struct {
		Level uint8  `packed:"u7"`
		Coins uint32 `packed:"u25"`
	}
	layout, _ := packed.NewLayout[Player]()
	coins, _ := packed.NewField[uint32](layout, "Coins")
	players, _ := packed.New(rdb, layout)
	player, err := players.Update(ctx, "player:42", coins.Add(100)) // An overflow is ErrOutOfRange.

	fmt.Println(player, err)
	// Output: {0 100} <nil>
}

// Command quickstart is the README's program.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
)

func main() {
	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	stock, err := counter.New(rdb, counter.WithBounds(0, 1000))
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	fmt.Println(stock.AddOnce(ctx, "stock", "tea", 10, "delivery-7")) // 10 <nil>
	fmt.Println(stock.AddOnce(ctx, "stock", "tea", 10, "delivery-7")) // 10 <nil>: a retry adds nothing
	fmt.Println(stock.Add(ctx, "stock", "tea", -11))                  // ErrOutOfRange; nothing changes
}

// Package sample provides the server for the packages' examples.
package sample

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/redistest"
)

// StartRedis starts a redistest server, and returns a client for it and a function
// that stops both.
func StartRedis() (ctx context.Context, rdb *redis.Client, stop func()) {
	server, err := redistest.Run()
	if err != nil {
		panic(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return context.Background(), rdb, func() {
		_ = rdb.Close()
		server.Close()
	}
}

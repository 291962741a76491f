package initkeys_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/sample"
)

func Example() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	rdb.Set(ctx, "account:{42}:profile", "written by other code", 0)

	keys, _ := initkeys.New(rdb)
	account := initkeys.NewGroup("account", "42")
	err := keys.Create(ctx,
		initkeys.String(account.Key("profile"), "basic"),
		initkeys.String(account.Key("trial"), "yes").WithTTL(14*24*time.Hour),
		initkeys.Counters(account.Key("credits"), map[string]int64{"exports": 100}),
	)
	if conflict, ok := errors.AsType[*initkeys.ConflictError](err); ok {
		// A missing trial key is normal, because it expires.
		fmt.Println("the account exists; credits are missing:", slices.Contains(conflict.Missing, account.Key("credits")))
	}
	// Output: the account exists; credits are missing: true
}

func ExampleNewGroup() {
	fmt.Println(initkeys.NewGroup("team", "}{a").Key("members"))
	// Output: team:{%7D%7Ba}:members
}

package versioncheck_test

import (
	"errors"
	"fmt"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/sample"
	"github.com/rediskit/rediskit/versioncheck"
)

func Example() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	checker, _ := versioncheck.New(rdb)
	fmt.Println(checker.Require(ctx, versioncheck.FieldTTL, versioncheck.Scripts, versioncheck.NoEviction())) // At startup.

	limiter, _ := checker.Flag("native-limiter",
		versioncheck.Command("INCREX"),
		versioncheck.AtLeast(versioncheck.Redis, "8.8"),
	)
	fmt.Println(limiter.Enabled(ctx), errors.Is(limiter.Why(ctx), rediskit.ErrUnsupported))
	// Output:
	// <nil>
	// false true
}

func ExampleReport() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	checker, _ := versioncheck.New(rdb, versioncheck.WithDeclared(versioncheck.FieldTTL, versioncheck.Scripts))
	report, _ := checker.Report(ctx)
	fmt.Print(report)
	// Output:
	// node          -
	// server        -
	// role          -
	// bitfield      missing
	// bitfield_ro   missing
	// field-ttl     available
	// field-ttl-ms  missing
	// hgetdel       missing
	// hgetex        missing
	// hsetex        missing
	// msetex        missing
	// scripts       available
	// transactions  missing
}

package fieldcache_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/sample"
)

func Example() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	type Profile struct{ Plan string }
	cache, _ := fieldcache.New(rdb)
	profile, _ := fieldcache.NewField(cache, "profile", fieldcache.JSON[Profile](), fieldcache.Fixed(time.Hour))

	p, err := profile.GetOrLoad(ctx, "user:42", func(context.Context) (Profile, error) {
		return Profile{Plan: "basic"}, nil // Read it from your database.
	})
	fmt.Println(p, err)
	fmt.Println(profile.TTL(ctx, "user:42"))
	// Output:
	// {basic} <nil>
	// {expiring 1h0m0s} <nil>
}

func ExampleCache_WriteWhile() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb)

	user, _ := fieldcache.NewField(cache, "user", fieldcache.Int64(), fieldcache.Sliding(30*time.Minute))
	theme, _ := fieldcache.NewField(cache, "theme", fieldcache.String(), fieldcache.Fixed(time.Hour))
	_ = cache.Write(ctx, "session:a1", user.To(42), theme.To("light"))

	_ = user.Delete(ctx, "session:a1") // Log out.
	wrote, _ := cache.WriteWhile(ctx, "session:a1", user, theme.To("dark"))

	var id fieldcache.Result[int64]
	var shade fieldcache.Result[string]
	_ = cache.Read(ctx, "session:a1", user.Into(&id), theme.Into(&shade))
	fmt.Println(wrote, id.Found, shade.Value)
	// Output: false false light
}

func ExampleWithObserver() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
				return slog.Attr{}
			}
			return a
		},
	}))

	cache, _ := fieldcache.New(rdb, fieldcache.WithObserver(func(ctx context.Context, e fieldcache.Event) {
		logger.InfoContext(ctx, string(e.Kind), "key", e.Key, "field", e.Field, "path", e.Path, "err", e.Err)
	}))

	plan, _ := fieldcache.NewField(cache, "plan", fieldcache.String(), fieldcache.Fixed(time.Hour))
	for range 2 {
		_, _ = plan.GetOrLoad(ctx, "user:42", func(context.Context) (string, error) { return "basic", nil })
	}
	// Output:
	// msg="path chosen" key="" field="" path="HGETEX, HSETEX, MULTI" err=<nil>
	// msg=miss key=user:42 field=plan path="" err=<nil>
	// msg=loaded key=user:42 field=plan path="" err=<nil>
	// msg=hit key=user:42 field=plan path="" err=<nil>
}

func ExampleField_GetOrLoadMany() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb)

	price, _ := fieldcache.NewField(cache, "price", fieldcache.Int64(), fieldcache.Fixed(time.Hour),
		fieldcache.WithRefreshAhead(time.Minute))

	page := []string{"item:1", "item:2", "item:3"}
	prices, err := price.GetOrLoadMany(ctx, page, func(_ context.Context, missing []string) (map[string]int64, error) {
		fmt.Println("one query for", missing)
		return map[string]int64{"item:1": 250, "item:3": 990}, nil
	})
	fmt.Println(prices, err)
	// Output:
	// one query for [item:1 item:2 item:3]
	// map[item:1:250 item:3:990] <nil>
}

func ExampleField_WithTTLFrom() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb)

	type Token struct {
		Secret    string
		ExpiresIn time.Duration
	}
	token, _ := fieldcache.NewField(cache, "token", fieldcache.JSON[Token](), fieldcache.Fixed(time.Hour))
	token = token.WithTTLFrom(func(t Token) time.Duration { return t.ExpiresIn })

	_, _ = token.GetOrLoad(ctx, "client:7", func(context.Context) (Token, error) {
		return Token{Secret: "s3cret", ExpiresIn: 10 * time.Minute}, nil
	})
	fmt.Println(token.TTL(ctx, "client:7"))
	// Output: {expiring 10m0s} <nil>
}

func ExampleField_Modify() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb)

	recent, _ := fieldcache.NewField(cache, "recent", fieldcache.JSON[[]string](), fieldcache.Fixed(time.Hour))
	pages, err := recent.Modify(ctx, "session:a1", func(current []string, _ bool) ([]string, error) {
		return append(current, "/checkout"), nil
	})
	fmt.Println(pages, err)
	// Output: [/checkout] <nil>
}

func ExampleField_SetMany() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb)
	price, _ := fieldcache.NewField(cache, "price", fieldcache.Int64(), fieldcache.Fixed(time.Hour))

	_ = price.SetMany(ctx, map[string]int64{"item:1": 250, "item:2": 990})
	_ = price.DeleteMany(ctx, []string{"item:2", "item:3"})
	fmt.Println(price.GetMany(ctx, []string{"item:1", "item:2"}))
	// Output: [{250 true} {0 false}] <nil>
}

func ExampleField_DeleteMany() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb)
	price, _ := fieldcache.NewField(cache, "price", fieldcache.Int64(), fieldcache.Fixed(time.Hour))
	rdb.Set(ctx, "item:2", "not a hash", 0)

	err := price.DeleteMany(ctx, []string{"item:1", "item:2"})
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		for _, failure := range joined.Unwrap() {
			if opErr, ok := errors.AsType[*rediskit.OpError](failure); ok {
				fmt.Println("failed:", opErr.Key)
			}
		}
	}
	// Output: failed: item:2
}

func ExampleWithKeyTTL() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	cache, _ := fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))
	user, _ := fieldcache.NewField(cache, "user", fieldcache.Int64(), fieldcache.Sliding(30*time.Minute))
	_ = user.Set(ctx, "session:a1", 42)
	fmt.Println(user.Get(ctx, "session:a1"))
	fmt.Println(rdb.TTL(ctx, "session:a1").Val())
	// Output:
	// 42 true <nil>
	// 1h0m0s
}

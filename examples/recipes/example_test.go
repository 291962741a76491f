package recipes_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/sample"
)

func Example_sessions() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))
	laptop, phone := "a1", "b2"

	type Session struct{ Device string }
	session, _ := fieldcache.NewField(cache, "session", fieldcache.JSON[Session](), fieldcache.Sliding(30*time.Minute))
	_ = session.Named("session:"+laptop).Set(ctx, "user:42:sessions", Session{Device: "laptop"}) // Log in.
	_ = session.Named("session:"+phone).Set(ctx, "user:42:sessions", Session{Device: "phone"})

	current := session.Named("session:" + phone)
	fmt.Println(current.Get(ctx, "user:42:sessions"))              // Each request renews its own TTL.
	fmt.Println(session.List(ctx, "user:42:sessions", "session:")) // Listing the devices renews no TTL.

	// Unlike Set, this cannot recreate the session after a logout.
	_, _ = cache.WriteWhile(ctx, "user:42:sessions", current, current.To(Session{Device: "old phone"}))

	_ = current.Delete(ctx, "user:42:sessions") // Log out this device.
	_ = cache.Clear(ctx, "user:42:sessions")    // Log out everywhere.

	fmt.Println(session.List(ctx, "user:42:sessions", "session:"))
	// Output:
	// {phone} true <nil>
	// map[session:a1:{laptop} session:b2:{phone}] <nil>
	// map[] <nil>
}

func Example_listPage() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))
	titlesFromDatabase := func(context.Context, []string) (map[string]string, error) {
		return map[string]string{"product:1": "Tea", "product:3": "Cup"}, nil
	}

	title, _ := fieldcache.NewField(cache, "title", fieldcache.String(), fieldcache.Fixed(10*time.Minute),
		fieldcache.WithRefreshAhead(time.Minute), fieldcache.WithNotFoundTTL(time.Minute))

	page := []string{"product:3", "product:2", "product:1"}
	titles, err := title.GetOrLoadMany(ctx, page, titlesFromDatabase)

	fmt.Println(titles, err)
	// Output: map[product:1:Tea product:3:Cup] <nil>
}

func Example_changedStruct() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))
	rdb.HSet(ctx, "user:42", "profile", `{"Plan":"basic"}`)

	type Profile struct {
		Plan  string
		Seats int // This new field would decode as 0 from an old value.
	}
	profile, _ := fieldcache.NewField(cache, "profile.v2", fieldcache.JSON[Profile](), fieldcache.Fixed(time.Hour))

	fmt.Println(profile.GetOrLoad(ctx, "user:42", func(context.Context) (Profile, error) {
		return Profile{Plan: "basic", Seats: 3}, nil
	}))

	_ = profile.Delete(ctx, "user:42")
	_ = profile.Named("profile").Delete(ctx, "user:42") // The previous deployment reads this name.

	fmt.Println(rdb.Exists(ctx, "user:42").Val())
	// Output:
	// {basic 3} <nil>
	// 0
}

func Example_existingData() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	rdb.HSet(ctx, "user:42:daily", "completed", " 007")
	rdb.HSet(ctx, "user:42", "profile", "{}")
	counts, _ := counter.New(rdb)
	cache, _ := fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))

	invalid, _ := counts.Validate(ctx, "user:42:daily")
	for _, field := range invalid {
		if n, err := strconv.ParseInt(strings.TrimSpace(field.Value), 10, 64); err == nil {
			_, _ = counts.Repair(ctx, "user:42:daily", field, n)
		}
	}
	_, _ = cache.Expire(ctx, "user:42", time.Hour, fieldcache.NX, "profile")

	fmt.Println(counts.Get(ctx, "user:42:daily", "completed"))
	fmt.Println(rdb.HTTL(ctx, "user:42", "profile").Val())
	// Output:
	// 7 <nil>
	// [3600]
}

func Example_sessionTimeouts() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))

	userID, _ := fieldcache.NewField(cache, "user", fieldcache.Int64(), fieldcache.Sliding(30*time.Minute))
	loginTime, _ := fieldcache.NewField(cache, "login", fieldcache.Int64(), fieldcache.Fixed(12*time.Hour))
	_ = cache.Write(ctx, "session:a1", userID.To(42), loginTime.To(time.Now().Unix())) // Log in.

	var user, login fieldcache.Result[int64]
	err := cache.Read(ctx, "session:a1", userID.Into(&user), loginTime.Into(&login)) // Each request.
	isLoggedIn := err == nil && user.Found && login.Found

	fmt.Println(isLoggedIn, user.Value)
	// Output: true 42
}

func Example_hotConfiguration() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	cache, _ := fieldcache.New(rdb, fieldcache.WithInvalidation("config:"))
	defer func() { _ = cache.Shutdown(ctx) }()
	maxUploadBytes, _ := fieldcache.NewField(cache, "max_upload_bytes", fieldcache.Int64(), fieldcache.Forever(),
		fieldcache.WithLocalTTL(10*time.Minute))

	_ = maxUploadBytes.Set(ctx, "config:api", 1<<20) // In any process, or with HSET.
	fmt.Println(maxUploadBytes.Get(ctx, "config:api"))
	// Output: 1048576 true <nil>
}

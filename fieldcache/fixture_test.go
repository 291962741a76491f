package fieldcache_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

const oomReply = "OOM command not allowed when used memory > 'maxmemory'."

var (
	slidingHour = fieldcache.Sliding(time.Hour)
	miss        fieldcache.Result[string]
)

// startServer returns a new redistest server, a client without retries, and a default Cache.
func startServer(t *testing.T) (*redistest.Server, *redis.Client, *fieldcache.Cache) {
	server := redistest.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr(), DialerRetries: 1, MaxRetries: -1})
	t.Cleanup(func() { _ = rdb.Close() })
	return server, rdb, assert.Must(fieldcache.New(rdb))
}

// startProxiedServer returns a client whose requests to a new redistest server go through rule.
func startProxiedServer(t *testing.T, rule respproxy.Rule) *redis.Client {
	proxy := assert.Must(respproxy.Start(redistest.Start(t).Addr()))
	t.Cleanup(proxy.Close)
	proxy.SetRule(rule)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// newCache returns a Cache with field TTLs. On a server that lacks them, it adds WithKeyTTL to
// enable the emulation.
func newCache(e *suite.Env, opts ...fieldcache.Option) *fieldcache.Cache {
	if !e.HasFieldTTL {
		opts = append([]fieldcache.Option{fieldcache.WithKeyTTL(time.Minute)}, opts...)
	}
	return assert.Must(fieldcache.New(e.Redis, opts...))
}

// newCacheWithout returns a Cache that treats the disabled features as missing.
func newCacheWithout(rdb redis.UniversalClient, disabled []versioncheck.Feature, opts ...fieldcache.Option) *fieldcache.Cache {
	checker := assert.Must(versioncheck.New(rdb, versioncheck.WithDisabled(disabled...)))
	return assert.Must(fieldcache.New(rdb, append(opts, fieldcache.WithChecker(checker))...))
}

func newStringField(c *fieldcache.Cache, name string, p fieldcache.Policy, opts ...fieldcache.FieldOption) *fieldcache.Field[string] {
	return assert.Must(fieldcache.NewField(c, name, fieldcache.String(), p, opts...))
}

// mustGet combines the results of a Get, and panics on an error.
func mustGet[V any](v V, found bool, err error) fieldcache.Result[V] {
	return assert.Must(fieldcache.Result[V]{Value: v, Found: found}, err)
}

func newHit[V any](v V) fieldcache.Result[V] { return fieldcache.Result[V]{Value: v, Found: true} }

// headerPattern matches the header of a value with an emulated TTL, as docs/formats.md defines it.
var headerPattern = regexp.MustCompile(`^rk:ttl:(\d{14}):`)

// parseHeader returns the value and the deadline in stored. The deadline is zero if it has none.
func parseHeader(stored string) (value string, deadline int64) {
	if rest, ok := strings.CutPrefix(stored, "\xff"); ok {
		if match := headerPattern.FindStringSubmatch(rest); match != nil {
			return rest[len(match[0]):], assert.Must(strconv.ParseInt(match[1], 10, 64))
		}
	}
	return stored, 0
}

func addHeader(value string, deadline int64) string {
	return fmt.Sprintf("\xffrk:ttl:%014d:%s", deadline, value)
}

// getServerTime returns the Unix time in ms on the server of key.
func getServerTime(e *suite.Env, key string) int64 {
	const source = "local time = redis.call('time') return time[1] * 1000 + math.floor(time[2] / 1000)"
	return assert.Must(e.Redis.Eval(e.Ctx, source, []string{key}).Int64())
}

// getHash is Env.Hash without emulation headers and expired fields.
func getHash(e *suite.Env, key string) map[string]string {
	hash := e.Hash(key)
	for name, stored := range hash {
		if value, deadline := parseHeader(stored); deadline > 0 && deadline <= getServerTime(e, key) {
			delete(hash, name)
		} else {
			hash[name] = value
		}
	}
	return hash
}

// getFieldTTL is Env.FieldTTL for native and emulated TTLs.
func getFieldTTL(e *suite.Env, key, field string) int64 {
	stored, exists := e.Do("hget", key, field).(string)
	_, deadline := parseHeader(stored)
	switch {
	case deadline > 0:
		if remaining := deadline - getServerTime(e, key); remaining > 0 {
			return remaining
		}
		return -2
	case e.HasFieldTTL:
		return e.FieldTTL(key, field)
	case exists:
		return -1
	}
	return -2
}

// setFieldTTL changes the TTL of an existing field without the library. ttl is in whole seconds.
func setFieldTTL(e *suite.Env, key, field string, ttl time.Duration) {
	value, deadline := parseHeader(assert.Must(e.Redis.HGet(e.Ctx, key, field).Result()))
	if e.HasFieldTTL && deadline == 0 {
		e.Do("hexpire", key, int64(ttl.Seconds()), "fields", 1, field)
	} else {
		e.Do("hset", key, field, addHeader(value, getServerTime(e, key)+ttl.Milliseconds()))
	}
}

// forEachCommandSet runs test with the server's own commands. On a server with field TTLs it also
// runs it with the MULTI fallback and with the script fallback.
func forEachCommandSet(test func(e *suite.Env, c *fieldcache.Cache)) func(*suite.Env) {
	return func(e *suite.Env) {
		test(e, newCache(e))
		if !e.HasFieldTTL {
			return
		}
		prefix := e.Prefix
		for i, disabled := range [][]versioncheck.Feature{
			{versioncheck.HGetEx, versioncheck.HSetEx, versioncheck.HGetDel},
			{versioncheck.HGetEx, versioncheck.HSetEx, versioncheck.HGetDel, versioncheck.Transactions},
		} {
			e.Prefix = fmt.Sprint(prefix, i, ":")
			test(e, newCacheWithout(e.Redis, disabled))
		}
	}
}

// newForeverField returns a Forever field. It has its own Cache, because WithKeyTTL excludes Forever.
func newForeverField(e *suite.Env, name string) *fieldcache.Field[string] {
	return newStringField(assert.Must(fieldcache.New(e.Redis)), name, fieldcache.Forever())
}

// getOrLoadValue is GetOrLoad with a loader that returns value.
func getOrLoadValue(ctx context.Context, f *fieldcache.Field[string], key, value string) (string, error) {
	return f.GetOrLoad(ctx, key, func(context.Context) (string, error) { return value, nil })
}

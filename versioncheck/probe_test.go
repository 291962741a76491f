package versioncheck_test

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/versioncheck"
)

func isSingleServer(target suite.Target) bool { return target.Client == suite.Plain && !target.Sharded }

// startProxy returns a client that reaches e's server through a proxy with rule.
func startProxy(e *suite.Env, rule respproxy.Rule) (*redis.Client, *respproxy.Proxy) {
	addr := e.Redis.(*redis.Client).Options().Addr //nolint:errcheck // The target is a plain Client.
	proxy := assert.Must(respproxy.Start(cmp.Or(e.Routes[addr], addr)))
	e.Cleanup(proxy.Close)
	proxy.SetRule(rule)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), Protocol: e.Protocol})
	e.Cleanup(func() { _ = rdb.Close() })
	return rdb, proxy
}

// rejectCommand replies to the named command with the error that getError returns.
func rejectCommand(name string, getError func(respproxy.Command) string) respproxy.Rule {
	return func(request respproxy.Request) respproxy.Action {
		if request.Name() == name {
			return respproxy.Reject(getError(request[0]))
		}
		return respproxy.Forward()
	}
}

func replyToInfo(fields string) respproxy.Rule {
	text := strings.ReplaceAll(fields, " ", "\r\n") + "\r\n"
	return func(request respproxy.Request) respproxy.Action {
		if request.Name() == "info" {
			return respproxy.Reply(fmt.Sprintf("$%d\r\n%s\r\n", len(text), text))
		}
		return respproxy.Forward()
	}
}

func TestChecker_Supports_DetectsMissingCommandInAnyWording(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var requestID atomic.Int64
		getErrors := []func(respproxy.Command) string{
			func(command respproxy.Command) string { return "ERR invalid request: " + strings.Join(command, " ") },
			func(respproxy.Command) string { return fmt.Sprint("ERR invalid operation, request ", requestID.Add(1)) },
			func(command respproxy.Command) string { // HSETEX key seconds field value [field value ...]
				if _, err := strconv.Atoi(command[2]); err != nil {
					return "ERR value is not an integer or out of range"
				}
				return "ERR syntax error"
			},
		}
		for _, text := range []string{
			"ERR Command is not available: 'hsetex'", "ERR command 'hsetex' is not allowed", "ERR invalid command 'HSETEX'",
			"ERR upgrade your plan", "ERR syntax error", "ERR wrong number of arguments for 'hsetex' command",
		} {
			getErrors = append(getErrors, func(respproxy.Command) string { return text })
		}
		for i, getError := range getErrors {
			rdb, _ := startProxy(e, rejectCommand("hsetex", getError))
			report := assert.Must(assert.Must(versioncheck.New(rdb)).Report(e.Ctx))
			assert.True(e, report.Status(versioncheck.HSetEx) == versioncheck.Missing, "case %d:\n%v", i, report)
			assert.Equal(e, report.Status(versioncheck.FieldTTL), versioncheck.Available)

			field := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb)), "f", fieldcache.String(), fieldcache.Fixed(time.Hour)))
			key := e.Key(fmt.Sprint(i))
			assert.NoError(e, field.Set(e.Ctx, key, "v"))
			assert.Equal(e, e.Hash(key), map[string]string{"f": "v"})
			e.AssertTTLNear(e.FieldTTL(key, "f"), time.Hour)
		}
	}, isSingleServer, suite.NeedsFieldTTL)
}

func TestChecker_Supports_DoesNotCacheErrorOfEveryCommand(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for _, text := range []string{
			"ERR max requests limit exceeded. Limit: 500000, Usage: %d", "ERR invalid number of requests: %d",
			"upstream failure %d", "TRYAGAIN backend %d is starting",
		} {
			for _, requestLimit := range []int64{0, 5} {
				var requestCount atomic.Int64
				rule := func(request respproxy.Request) respproxy.Action {
					if len(request.Keys()) > 0 && requestCount.Add(1) > requestLimit {
						return respproxy.Reject(fmt.Sprintf(text, requestCount.Load()))
					}
					return respproxy.Forward()
				}
				rdb, proxy := startProxy(e, rule)
				checker := assert.Must(versioncheck.New(rdb))
				err := assert.GetError(checker.Supports(e.Ctx, versioncheck.Scripts))
				assert.True(e, err != nil && !errors.Is(err, rediskit.ErrUnsupported), "%q: Supports returned %v", text, err)

				proxy.SetRule(nil)
				assert.Equal(e, assert.Must(checker.Supports(e.Ctx, versioncheck.Scripts)), true)

				proxy.SetRule(rule)
				assert.True(e, assert.GetError(checker.Refresh(e.Ctx)) != nil, "%q: Refresh returned no error", text)
				assert.Equal(e, assert.Must(checker.Supports(e.Ctx, versioncheck.Scripts)), true)
			}
		}
	}, isSingleServer)
}

func TestChecker_Supports_IgnoresErrorInOneRoundTrip(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var hasFailed atomic.Bool
		rdb, _ := startProxy(e, func(request respproxy.Request) respproxy.Action {
			if request.Name() == "eval" && !hasFailed.Swap(true) {
				return respproxy.Reject("upstream failure")
			}
			return respproxy.Forward()
		})
		assert.Equal(e, assert.Must(assert.Must(versioncheck.New(rdb)).Supports(e.Ctx, versioncheck.Scripts)), true)
	}, isSingleServer)
}

func TestChecker_Require_ReprobesInferredStatusBeforeMaxAge(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		rdb, proxy := startProxy(e, rejectCommand("eval", func(respproxy.Command) string { return "upstream failure" }))
		checker := assert.Must(versioncheck.New(rdb, versioncheck.WithMaxAge(time.Hour)))
		err := checker.Require(e.Ctx, versioncheck.Scripts)
		assert.ErrorIs(e, err, rediskit.ErrUnsupported)
		assert.True(e, strings.Contains(err.Error(), "upstream failure"), "%q does not contain the reply", err)
		proxy.SetRule(nil)
		assert.WaitUntil(e, "scripts are available", func() bool { return checker.Require(e.Ctx, versioncheck.Scripts) == nil })
	}, isSingleServer, suite.OnlyOnPlainMiniredis)
}

func TestChecker_Report_IdentifiesFork(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for info, expected := range map[string]string{
			"redis_version:7.4.0 dragonfly_version:df-v1.30.2":                   "dragonfly 1.30.2",
			"redis_version:7.4.0 dragonfly_version:df-dev":                       "dragonfly 0.0.0",
			"redis_version:4.0.0 gcc_version:12.2.0 kvrocks_version:2.11.1":      "kvrocks 2.11.1",
			"redis_version:7.4.0 server_name:redis newfork_version:3.1":          "newfork 3.1.0",
			"redis_version:7.2.4 server_name:valkey valkey_version:9.1.0":        "valkey 9.1.0",
			"redis_version:7.4.0 gcc_version:12.2.0 rlec_version:7.22.0-95 os:x": "redis 7.4.0",
		} {
			rdb, _ := startProxy(e, replyToInfo(info))
			checker := assert.Must(versioncheck.New(rdb))
			node := assert.Must(checker.Report(e.Ctx)).Nodes[0]
			assert.Equal(e, fmt.Sprint(node.Server, " ", node.Version), expected)
			assert.Equal(e, checker.Require(e.Ctx, versioncheck.AtLeast(versioncheck.Redis, "7.4")) == nil, node.Server == versioncheck.Redis)
		}
	}, isSingleServer, func(target suite.Target) bool { return target.Server == versioncheck.Redis })
}

func TestChecker_Require_NoEviction(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		requireNoEviction := func(rule respproxy.Rule) error {
			rdb, _ := startProxy(e, rule)
			return assert.Must(versioncheck.New(rdb)).Require(e.Ctx, versioncheck.NoEviction())
		}
		assert.NoError(e, requireNoEviction(nil))
		assert.NoError(e, requireNoEviction(replyToInfo("maxmemory:1000 maxmemory_policy:noeviction")))
		assert.NoError(e, requireNoEviction(replyToInfo("maxmemory:0 maxmemory_policy:allkeys-lru")))
		for _, info := range []string{"maxmemory:1000 maxmemory_policy:volatile-lru", "maxmemory_policy:volatile-lru"} {
			err := requireNoEviction(replyToInfo(info))
			assert.ErrorIs(e, err, rediskit.ErrUnsupported)
			assert.True(e, strings.Contains(err.Error(), "volatile-lru"), "%q does not name the policy", err)
		}
		assert.ErrorIs(e, requireNoEviction(rejectCommand("info", func(respproxy.Command) string {
			return "NOPERM User app has no permissions to run the 'info' command"
		})), rediskit.ErrDenied)
		err := requireNoEviction(replyToInfo("used_memory:1"))
		assert.True(e, err != nil && strings.Contains(err.Error(), "unknown"), "without the settings, Require returned %v", err)
	}, isSingleServer, suite.NotOnPlainMiniredis)
}

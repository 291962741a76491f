package conformance_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/slot"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

func hasSeveralTags(request respproxy.Request) bool {
	keys := request.Keys()
	return slices.ContainsFunc(keys, func(key string) bool { return slot.Tag(key) != slot.Tag(keys[0]) })
}

func TestShardingProxy_WritesReachOwningBackend(t *testing.T) {
	const keys, bound = 32, 10
	runWithProxy(t, func(f *proxyFixture) {
		f.startProxy(f.getServerAddr(), redistest.Start(f).Addr())
		h := assert.Must(counter.New(f.newClient(redis.Options{}), counter.WithBounds(0, bound)))
		var acknowledged, readable atomic.Int64
		assert.RunConcurrently(f, keys, func(i int) {
			key := f.KeyWithTag(fmt.Sprint(i))
			for range 2 * bound {
				if _, err := h.Add(f.Ctx, key, "f", 1); err == nil {
					acknowledged.Add(1)
				}
			}
			readable.Add(assert.Must(h.Get(f.Ctx, key, "f")))
		})
		assert.Equal(f, acknowledged.Load(), keys*bound)
		assert.Equal(f, readable.Load(), keys*bound)
	})
}

// rejectHelloAndCountCrossTag rejects HELLO, and counts the requests with several hash tags.
func (f *proxyFixture) rejectHelloAndCountCrossTag(crossTagCount *atomic.Int64) {
	f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
		if request.Name() == "hello" {
			return respproxy.Reject("unsupported command")
		}
		if hasSeveralTags(request) {
			crossTagCount.Add(1)
		}
		return respproxy.Forward()
	})
}

func TestEveryCall_NotCoalescedAcrossTagsWithoutHello(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		var crossTagCount atomic.Int64
		f.rejectHelloAndCountCrossTag(&crossTagCount)
		f.runAcrossTags("", listCalls(f.newClient(redis.Options{})))
		assert.Equal(f, crossTagCount.Load(), 0)
	})
}

// newHelloReply returns an action that sends a RESP2 reply to HELLO.
func newHelloReply(server, mode string) respproxy.Action {
	return respproxy.Reply(fmt.Sprintf("*4\r\n+server\r\n+%s\r\n+mode\r\n+%s\r\n", server, mode))
}

func (f *proxyFixture) setHelloAction(action respproxy.Action) {
	f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
		if request.Name() == "hello" {
			return action
		}
		return respproxy.Forward()
	})
}

// findTagInSameSlot returns a different hash tag with the same Cluster slot as tag.
func findTagInSameSlot(tag string) string {
	for i := 0; ; i++ {
		if other := fmt.Sprint("tag", i); slot.Of(other) == slot.Of(tag) {
			return other
		}
	}
}

func TestKeyRule_DerivedFromHelloReply(t *testing.T) {
	for name, endpoint := range map[string]struct {
		hello             respproxy.Action
		sameSlot, anyKeys bool
	}{
		"standalone Redis":  {newHelloReply("redis", "standalone"), true, true},
		"standalone Valkey": {newHelloReply("valkey", "standalone"), true, true},
		"cluster node":      {newHelloReply("redis", "cluster"), true, false},
		"another server":    {newHelloReply("other", "standalone"), false, false},
		"no HELLO":          {respproxy.Reject("ERR unknown command 'hello'"), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			runWithProxy(t, func(f *proxyFixture) {
				f.setHelloAction(endpoint.hello)
				i := assert.Must(initkeys.New(f.newClient(redis.Options{Protocol: 2})))
				calls := map[string]func(a, b string) error{
					"Create": func(a, b string) error { return i.Create(f.Ctx, initkeys.String(a, "v"), initkeys.String(b, "v")) },
					"CreateOnce": func(a, b string) error {
						return i.CreateOnce(f.Ctx, "id", initkeys.String(a, "v"), initkeys.String(b, "v"))
					},
					"Inspect": func(a, b string) error { return assert.GetError(i.Inspect(f.Ctx, a, b)) },
				}
				for tag, allowed := range map[string]bool{"a": true, findTagInSameSlot("a"): endpoint.sameSlot, "b": endpoint.anyKeys} {
					for name, call := range calls {
						first, second := f.KeyWithTag("a")+name+tag, f.KeyWithTag(tag)+name
						if err := call(first, second); allowed {
							assert.NoError(f, err)
						} else {
							assert.ErrorIs(f, err, rediskit.ErrCrossSlot)
							assert.Equal(f, f.Exists(first), false)
						}
					}
				}
			})
		})
	}
}

func TestKeyRule_CrossSlotReplyAppliesToAllHandles(t *testing.T) {
	const crossSlot = "CROSSSLOT Keys in request don't hash to the same slot"
	runWithProxy(t, func(f *proxyFixture) {
		var rejectedCount atomic.Int64
		f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
			if !hasSeveralTags(request) {
				return respproxy.Forward()
			}
			rejectedCount.Add(1)
			if request.Name() == "multi" {
				return respproxy.Reply("+OK\r\n" + strings.Repeat("+QUEUED\r\n", len(request)-2) + "-" + crossSlot + "\r\n")
			}
			return respproxy.Reject(crossSlot)
		})
		rdb := f.newClient(redis.Options{})
		for round := 0; rejectedCount.Load() == 0; round++ {
			if round == 100 {
				f.Fatal("no request had several hash tags after 100 rounds")
			}
			f.runAcrossTags(fmt.Sprint(round), selectCalls(rdb, "Hash.Add bounded", "Cache.Write"))
		}

		rejectedCount.Store(0)
		f.closeCount.Store(0)
		f.runAcrossTags("new handles", listCalls(rdb))
		assert.Equal(f, rejectedCount.Load(), 0)
		assert.Equal(f, f.closeCount.Load(), 0)
	})
}

func TestFeatureProbe_ClosedConnectionSuggestsWithDeclared(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
			if slices.Contains(request.Keys(), "rediskit:probe") {
				return respproxy.CloseConnection()
			}
			return respproxy.Forward()
		})
		rdb := f.newClient(redis.Options{})
		set := func(opts ...fieldcache.Option) error {
			field := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb, opts...)), "f", fieldcache.Int64(), fieldcache.Fixed(time.Hour)))
			return field.Set(f.Ctx, f.Key("k"), 1)
		}
		for _, err := range []error{assert.GetError(assert.Must(versioncheck.New(rdb)).Report(f.Ctx)), set()} {
			text := fmt.Sprint(err)
			assert.True(f, strings.Contains(text, "probe") && strings.Contains(text, "WithDeclared"), "the error is %q", text)
			assert.True(f, !errors.Is(err, rediskit.ErrOutcomeUnknown), "the outcome of an unsent write is unknown: %q", text)
		}
		declared := versioncheck.WithDeclared(versioncheck.FieldTTL, versioncheck.FieldTTLMillis, versioncheck.Scripts)
		assert.NoError(f, set(fieldcache.WithChecker(assert.Must(versioncheck.New(rdb, declared)))))
	})
}

func TestFeatureProbe_ProxyErrorReplyIsNotAvailable(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		for _, reply := range []string{"unsupported command", "ERR unsupported command 'bitfield_ro'", envoyTimeout, twemproxyTimeout} {
			f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
				if request.Name() == "bitfield_ro" {
					return respproxy.Reject(reply)
				}
				return respproxy.Forward()
			})
			supported, err := assert.Must(versioncheck.New(f.newClient(redis.Options{}))).Supports(f.Ctx, versioncheck.BitFieldRO)
			assert.True(f, !supported, "%q was classified as available", reply)
			if strings.Contains(reply, "unsupported") {
				assert.NoError(f, err)
			}
		}
	})
}

func TestProxy_UnsupportedCommandIsErrUnsupported(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		f.forEachCall(selectCalls(f.newClient(redis.Options{}), "Hash.Add", "Create strings", "Store.Get"), func(t *testing.T, c publicCall, key string) {
			f.proxy.SetRule(respproxy.WithKeys(respproxy.Reject("unsupported command")))
			assert.ErrorIs(t, c.run(f.Ctx, key), rediskit.ErrUnsupported)
		})
	})
}

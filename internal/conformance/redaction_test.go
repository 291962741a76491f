package conformance_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
)

// otherSecret is for a key other than OpError.Key.
const otherSecret = "an07her70ken0f32bytes0123456789a"

func assertRedacted(t assert.TB, err error) {
	t.Helper()
	text := fmt.Sprint(err)
	assert.True(t, err != nil, "expected an error")
	assert.True(t, !strings.Contains(text, secret) && !strings.Contains(text, otherSecret), "the error contains a secret: %s", text)
}

func TestEveryCall_WrongTypeErrorIsRedacted(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		for _, c := range listCalls(f.newClient(redis.Options{})) {
			if c.name == "Inspect" { // It accepts any type.
				continue
			}
			key := c.prepareKey(f.Ctx, f.Key(c.name+":"+secret))
			f.Do("del", key)
			f.Do("rpush", key, "item")
			err := c.run(f.Ctx, key)
			assertRedacted(f, err)
			assert.True(f, strings.HasPrefix(assert.ErrorAs[*rediskit.OpError](f, err).Key, key), "%s: OpError.Key is truncated or missing", c.name)
		}
	})
}

func TestEveryCall_ErrorReplyWithKeyIsRedacted(t *testing.T) {
	for name, replyFormat := range map[string]string{
		"ACL":             "NOPERM User app has no permissions to access the '%s' key",
		"unknown command": "ERR unknown command 'x', with args beginning with: '%s' ",
		"unrecognized":    "no route for %s",
	} {
		t.Run(name, func(t *testing.T) {
			runWithProxy(t, func(f *proxyFixture) {
				// Once calls would retry an unrecognized error for seconds.
				kinds := []callKind{kindWrite, kindRead}
				if name != "unrecognized" {
					kinds = append(kinds, kindOnce, kindResumable)
				}
				f.forEachCall(listCalls(f.newClient(redis.Options{MaxRetries: -1}), kinds...), func(t *testing.T, c publicCall, key string) {
					key = c.prepareKey(f.Ctx, key+":"+secret)
					f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
						keys := request.Keys()
						if len(keys) == 0 || !strings.HasPrefix(keys[0], key) {
							return respproxy.Forward()
						}
						return respproxy.Reject(fmt.Sprintf(replyFormat, keys[len(keys)-1]))
					})
					assertRedacted(t, c.run(f.Ctx, key))
				})
			})
		})
	}
}

func TestMultiKeyCalls_ErrorAboutSecondKeyIsRedacted(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		rdb, first, second := f.newClient(redis.Options{}), f.Key(secret), f.Key(otherSecret)
		i, cart := assert.Must(initkeys.New(rdb)), assert.Must(counter.NewCart(rdb))
		entries := []initkeys.Entry{initkeys.String(first, "v"), initkeys.String(second, "v")}

		f.Do("hset", second, otherSecret, "not a number")
		for _, err := range []error{i.Create(f.Ctx, entries...), i.CreateOnce(f.Ctx, "id", entries...)} {
			conflict := assert.ErrorAs[*initkeys.ConflictError](f, err)
			assertRedacted(f, err)
			assertRedacted(f, conflict)
			assert.Equal(f, conflict.Existing, []string{second})
		}
		assertRedacted(f, i.Create(f.Ctx, append(entries, entries[1])...))
		assertRedacted(f, assert.GetError(cart.Merge(f.Ctx, second, first)))

		crossSlotKeys := []string{"session:" + secret, "session:" + otherSecret}
		err := assert.GetError(assert.Must(initkeys.New(f.newClusterClient(redis.ClusterOptions{}))).Inspect(f.Ctx, crossSlotKeys...))
		assert.True(f, errors.Is(err, rediskit.ErrCrossSlot), "actual %v, expected ErrCrossSlot", err)
		assertRedacted(f, err)

		f.proxy.SetRule(respproxy.WithKeys(respproxy.Reject("NOPERM User app has no permissions to access the '" + second + "' key")))
		assertRedacted(f, i.Create(f.Ctx, entries...))
		assertRedacted(f, i.CreateOnce(f.Ctx, "id", entries...))
		assertRedacted(f, assert.GetError(i.Inspect(f.Ctx, first, second)))
		assertRedacted(f, assert.GetError(cart.Merge(f.Ctx, first, second)))
	})
}

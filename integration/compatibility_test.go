package integration_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/versioncheck"
)

// readCompatibilityTable returns the table of docs/compatibility.md whose first header cell is title.
func readCompatibilityTable(title string) (header []string, rows [][]string) {
	_, table, _ := strings.Cut(string(assert.Must(os.ReadFile("../docs/compatibility.md"))), "\n| "+title+" |")
	table, _, _ = strings.Cut("| "+title+" |"+table, "\n\n")
	for line := range strings.Lines(strings.ReplaceAll(table, "`", "")) {
		rows = append(rows, strings.Split(strings.Trim(line, "| \n"), " | "))
	}
	return rows[0], rows[2:]
}

// newACLClient resets the user "app" to the keys app:* and rule, and returns a client logged in as it.
func (n *node) newACLClient(t *testing.T, rule string) *redis.Client {
	args := []any{"acl", "setuser", "app", "reset", "on", ">secret", "~app:*"}
	for token := range strings.FieldsSeq(rule) {
		args = append(args, token)
	}
	n.mustDo(args...)
	return closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: n.Addr(), Username: "app", Password: "secret"}))
}

func TestChecker_Report_MatchesDocumentedFeatures(t *testing.T) {
	t.Parallel()
	header, rows := readCompatibilityTable("Feature")
	for _, release := range servers.AllReleases {
		t.Run(release.String(), func(t *testing.T) {
			n := startNode(t, release)
			for rule, statusIfPresent := range map[string]versioncheck.Status{
				"+@all ~*": versioncheck.Available, "+@all -info -command": versioncheck.Available, "-@all": versioncheck.Denied,
			} {
				expected := map[versioncheck.Feature]versioncheck.Status{}
				for _, row := range rows {
					expected[versioncheck.Feature(row[0])] = map[string]versioncheck.Status{"yes": statusIfPresent, "no": versioncheck.Missing}[row[slices.Index(header, release.String())]]
				}
				actual := assert.Must(assert.Must(versioncheck.New(n.newACLClient(t, rule))).Report(t.Context())).Nodes[0]
				assert.Equal(t, actual.Features, expected)
				assert.True(t, strings.HasPrefix(actual.Server+"-"+actual.Version.String(), release.String()), "with ACL rule %q, the server is reported as %s %v", rule, actual.Server, actual.Version)
			}
			assert.True(t, n.replyContains("rdb_changes_since_last_save:0\r", "info", "persistence")(), "a probe changed data")
		})
	}
}

func TestChecker_Require_ValkeyInRedisCompatibilityMode(t *testing.T) {
	t.Parallel()
	n := startNode(t, servers.Valkey91, "extended-redis-compatibility yes")
	assert.NoError(t, assert.Must(versioncheck.New(n.admin)).Require(t.Context(), versioncheck.AtLeast(versioncheck.Valkey, "9.1"), versioncheck.HGetEx))
}

func TestChecker_Report_Subcommands(t *testing.T) {
	t.Parallel()
	for release, expected := range map[servers.Release]versioncheck.Status{servers.Redis88: versioncheck.Available, servers.Redis62: versioncheck.Unknown} {
		checker := assert.Must(versioncheck.New(startNode(t, release).admin))
		assert.Must(checker.Flag("f", versioncheck.Command("CONFIG GET")))
		assert.Equal(t, assert.Must(checker.Report(t.Context())).Nodes[0].Commands["config|get"], expected)
	}
}

func TestField_Set_DenialNamesCommand(t *testing.T) {
	t.Parallel()
	err := newStringField(startNode(t, servers.Redis88).newACLClient(t, "+@read"), fieldcache.Fixed(time.Hour)).Set(t.Context(), "app:key", "v")
	assert.True(t, errors.Is(err, rediskit.ErrDenied) && strings.Contains(err.Error(), "'hsetex'"), "unexpected error: %v", err)
}

type aclCall = func(context.Context) error

// listCallsFor returns calls that together need every permission in the ACL table's row for use.
func listCallsFor(use string, rdb *redis.Client) []aclCall {
	const key = "app:key"
	h, daily := assert.Must(counter.New(rdb)), assert.Must(counter.New(rdb, counter.WithExpiry(counter.Daily(time.UTC))))
	cart, quota := assert.Must(counter.NewCart(rdb, counter.WithExpiry(counter.Idle(time.Hour)))), assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour)))
	cache, cacheWithKeyTTL := assert.Must(fieldcache.New(rdb)), assert.Must(fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour)))
	newField := func(c *fieldcache.Cache, p fieldcache.Policy) *fieldcache.Field[string] {
		return assert.Must(fieldcache.NewField(c, "f", fieldcache.String(), p))
	}
	sliding, fixed := newField(cache, fieldcache.Sliding(time.Hour)), newField(cache, fieldcache.Fixed(time.Hour))
	initializer, a, b := assert.Must(initkeys.New(rdb)), initkeys.String("app:a", "v"), initkeys.String("app:b", "v")
	store, array := assert.Must(packed.New(rdb, statsLayout)), assert.Must(packed.NewArray[uint8](rdb, "u4", 8))
	basicCalls := map[string][]aclCall{
		"counter": {
			func(ctx context.Context) error { return assert.GetError(h.Add(ctx, key, "f", 1)) },
			func(ctx context.Context) error { return assert.GetError(h.Get(ctx, key, "f")) },
		},
		"fieldcache": {
			func(ctx context.Context) error { return sliding.Set(ctx, key, "v") },
			func(ctx context.Context) error { return assert.GetError2(sliding.Get(ctx, key)) },
			func(ctx context.Context) error { return assert.GetError2(fixed.Get(ctx, key)) },
			func(ctx context.Context) error { return fixed.Delete(ctx, key) },
		},
		"initkeys": {
			func(ctx context.Context) error { return initializer.Create(ctx, a, b) },
			func(ctx context.Context) error {
				err := initializer.Create(ctx, a, b)
				if conflict, ok := errors.AsType[*initkeys.ConflictError](err); ok && conflict.Complete() {
					return nil
				}
				return err
			},
		},
		"packed": {
			func(ctx context.Context) error { return assert.GetError2(store.Get(ctx, key)) },
			func(ctx context.Context) error { return assert.GetError(store.GetMany(ctx, []string{key})) },
			func(ctx context.Context) error { return assert.GetError(array.Range(ctx, key, 0, 8)) },
		},
		"versioncheck": {func(ctx context.Context) error {
			return assert.GetError(assert.Must(versioncheck.New(rdb)).Report(ctx))
		}},
	}
	otherCalls := map[string][]aclCall{
		"counter": {
			func(ctx context.Context) error { return assert.GetError(daily.AddOnce(ctx, key, "f", 1, "id")) },
			func(ctx context.Context) error { return assert.GetError(daily.Add(ctx, "app:daily", "f", 1)) },
			// A script's first use sends its source, so only the second needs EVALSHA.
			func(ctx context.Context) error { return assert.GetError(daily.Add(ctx, "app:daily", "f", 1)) },
			func(ctx context.Context) error { return h.Set(ctx, key, "g", 1) },
			func(ctx context.Context) error {
				return h.Drain(ctx, "app:daily", func(context.Context, string, map[string]int64) error { return nil })
			},
			func(ctx context.Context) error { return assert.GetError(h.Has(ctx, key, "g")) },
			func(ctx context.Context) error { return assert.GetError(h.Validate(ctx, key)) },
			func(ctx context.Context) error { return assert.GetError(quota.Take(ctx, "app:quota", 1, 5)) },
			func(ctx context.Context) error { return assert.GetError(cart.Checkout(ctx, key, "order")) },
			func(ctx context.Context) error { return assert.GetError(cart.Checkout(ctx, key, "other order")) },
			func(ctx context.Context) error { return cart.CompleteCheckout(ctx, key, "order") },
			func(ctx context.Context) error { return assert.GetError(cart.Merge(ctx, "app:daily", key)) },
			func(ctx context.Context) error { return cart.Clear(ctx, key) },
		},
		"fieldcache": {
			func(ctx context.Context) error {
				return assert.GetError(fixed.GetOrLoad(ctx, key, func(context.Context) (string, error) { return "v", nil }))
			},
			func(ctx context.Context) error {
				return newField(cacheWithKeyTTL, fieldcache.Fixed(time.Hour)).Set(ctx, key, "w")
			},
			func(ctx context.Context) error {
				return assert.GetError(cache.ExpireAt(ctx, key, time.Now().Add(time.Hour), fieldcache.Always, "f"))
			},
			func(ctx context.Context) error { return assert.GetError(cacheWithKeyTTL.Persist(ctx, key, "f")) },
			func(ctx context.Context) error { return assert.GetError(cache.Audit(ctx, key, 0)) },
		},
		"initkeys": {func(ctx context.Context) error {
			return initializer.CreateOnce(ctx, "id", initkeys.String("app:c", "v"), initkeys.Hash("app:d", map[string]string{"f": "v"}).WithTTL(time.Hour))
		}, func(ctx context.Context) error { return assert.GetError(initializer.Inspect(ctx, key)) }},
		"packed": {
			func(ctx context.Context) error { return store.Delete(ctx, key) },
			func(ctx context.Context) error { return array.Delete(ctx, key) },
			func(ctx context.Context) error { return store.Set(ctx, key, stats{}) },
			func(ctx context.Context) error {
				return assert.GetError(store.Modify(ctx, key, func(*stats) error { return nil }))
			},
			func(ctx context.Context) error {
				return assert.GetError(assert.Must(packed.New(rdb, statsLayout, packed.WithTTL(time.Hour))).UpdateOnce(ctx, key, "id", statsCoins.Add(1)))
			},
		},
	}
	name, _, _ := strings.Cut(use, ":")
	if strings.HasSuffix(use, "everything") {
		return append(basicCalls[name], otherCalls[name]...)
	}
	return basicCalls[name]
}

// getChangeCount returns the number of writes that the server has applied.
func (n *node) getChangeCount() string {
	_, changes, _ := strings.Cut(fmt.Sprint(n.mustDo("info", "persistence")), "rdb_changes_since_last_save:")
	return strings.Fields(changes)[0]
}

func TestACL_DocumentedRulesAreSufficientAndMinimal(t *testing.T) {
	t.Parallel()
	_, rows := readCompatibilityTable("Use")
	for _, release := range servers.AllReleases {
		t.Run(release.String(), func(t *testing.T) {
			n := startNode(t, release)
			// runUntilError runs the calls for use under rule, and returns the first error.
			runUntilError := func(use, rule string) error {
				n.mustDo("flushall")
				n.mustDo("script", "flush")
				rdb := n.newACLClient(t, rule)
				defer rdb.Close()
				for _, call := range listCallsFor(use, rdb) {
					changeCount := n.getChangeCount()
					if err := call(t.Context()); err != nil {
						// Redis 6.2 has no redis.acl_check_cmd, and Set sends HDEL and HSETEX without MULTI.
						mayBeUnknown := release == servers.Redis62 || !strings.Contains(rule, "+hdel")
						isUnknown := errors.Is(err, rediskit.ErrOutcomeUnknown)
						assert.True(t, isUnknown && mayBeUnknown || !isUnknown && n.getChangeCount() == changeCount, "%s with ACL rule %q changed data: %v", use, rule, err)
						return err
					}
				}
				return nil
			}
			for _, row := range rows {
				use, rule := row[0], row[2]
				if minVersion := strings.Fields(row[1])[0]; minVersion != "all" && release.Version < minVersion {
					continue
				}
				if err := runUntilError(use, rule); err != nil {
					t.Errorf("%s: %v", use, err)
				}
				for token := range strings.FieldsSeq(rule) {
					if token != "-@all" && (token != "+hmget" || strings.HasPrefix(use, "counter")) {
						err := runUntilError(use, strings.Replace(rule+" ", token+" ", "", 1))
						assert.True(t, errors.Is(err, rediskit.ErrDenied), "%s without %s: %v", use, token, err)
					}
				}
			}
		})
	}
}

func TestField_Set_MultiDeniedAfterProbe(t *testing.T) {
	t.Parallel()
	n := startNode(t, servers.Redis74)
	f := newStringField(n.newACLClient(t, "+@all -@scripting"), fieldcache.Fixed(time.Hour))
	assert.NoError(t, f.Set(t.Context(), "app:key", "v"))
	n.mustDo("acl", "setuser", "app", "-multi")
	err := f.Set(t.Context(), "app:key", "v")
	assert.ErrorIs(t, err, rediskit.ErrOutcomeUnknown)
	assert.True(t, errors.Is(err, rediskit.ErrDenied), "unexpected error: %v", err)
	assert.WaitUntil(t, "Set fails before it sends a write", func() bool {
		err = f.Set(t.Context(), "app:key", "v")
		return !errors.Is(err, rediskit.ErrOutcomeUnknown)
	})
	assert.ErrorIs(t, err, rediskit.ErrDenied)
	assert.True(t, strings.Contains(err.Error(), "+multi"), "the error does not name +multi: %v", err)
}

func TestACL_DeniedKeyDoesNotFailOtherCalls(t *testing.T) {
	t.Parallel()
	rdb := startNode(t, servers.Redis74).newACLClient(t, "+@all")
	h, f := assert.Must(counter.New(rdb, counter.WithBounds(0, 1000))), newStringField(rdb, fieldcache.Sliding(time.Hour))
	assert.RunConcurrently(t, 200, func(caller int) {
		key := fmt.Sprint([]string{"app:", "other:"}[caller%2], caller)
		for _, err := range []error{assert.GetError(h.Add(t.Context(), key, "n", 1)), f.Set(t.Context(), key, "v"), assert.GetError2(f.Get(t.Context(), key))} {
			if caller%2 == 0 {
				assert.True(t, err == nil, "%v", err)
			} else {
				assert.ErrorIs(t, err, rediskit.ErrDenied)
			}
		}
	})
}

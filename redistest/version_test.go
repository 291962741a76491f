package redistest_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

// The expected values were observed on real servers, except those of Redis 8.0.
func TestServer_PoseAs(t *testing.T) {
	ctx, server := t.Context(), redistest.StartInMemory(t)
	rdb := server.NewClient(t)
	for _, test := range []struct {
		version                            redistest.Version
		serverName, redisVersion, commands string
	}{
		{redistest.Redis72, "redis", "7.2.0", ""},
		{redistest.Redis74, "redis", "7.4.0", "hpexpire httl"},
		{redistest.Redis80, "redis", "8.0.0", "hpexpire httl hgetex hsetex hgetdel"},
		{redistest.Redis88, "redis", "8.8.0", "hpexpire httl hgetex hsetex hgetdel msetex delex"},
		{redistest.Valkey90, "valkey", "7.2.4", "hpexpire httl hgetex hsetex delifeq"},
	} {
		server.PoseAs(test.version)
		hello, _ := assert.Must(rdb.Do(ctx, "hello").Result()).(map[any]any)
		assert.Equal(t, []any{hello["server"], hello["version"]}, []any{test.serverName, test.version.String()})
		info := assert.Must(rdb.InfoMap(ctx, "server").Result())["Server"]
		assert.Equal(t, info["redis_version"], test.redisVersion)
		assert.Equal(t, info[test.serverName+"_version"], test.version.String())

		var available []string
		for name := range strings.FieldsSeq("hpexpire httl hgetex hsetex hgetdel msetex delex delifeq") {
			isKnown := !redis.HasErrorPrefix(rdb.Do(ctx, name).Err(), "unknown command")
			if isKnown {
				available = append(available, name)
			}
			assert.Equal(t, assert.Must(rdb.Do(ctx, "command", "info", name).Slice())[0] != nil, isKnown)
			scriptErr := rdb.Eval(ctx, "return redis.pcall(ARGV[1])", nil, name).Err()
			assert.Equal(t, !redis.HasErrorPrefix(scriptErr, "Unknown Redis command"), isKnown)
		}
		assert.Equal(t, strings.Join(available, " "), test.commands)
	}
}

func TestServer_PoseAs_SwitchesVersionFlags(t *testing.T) {
	for version, expected := range map[redistest.Version][]bool{
		redistest.Redis80:  {false, false, false},
		redistest.Redis88:  {true, true, false},
		redistest.Valkey90: {false, false, true},
	} {
		server := redistest.StartInMemory(t)
		server.PoseAs(version)
		checker := assert.Must(versioncheck.New(server.NewClient(t)))
		var actual []bool
		for _, requirement := range []versioncheck.Requirement{
			versioncheck.MSetEx, versioncheck.AtLeast(versioncheck.Redis, "8.8"), versioncheck.AtLeast(versioncheck.Valkey, "9"),
		} {
			actual = append(actual, checker.Require(t.Context(), requirement) == nil)
		}
		assert.Equal(t, actual, expected)
	}
}

func TestServer_PoseAs_HTTLRounding(t *testing.T) {
	ctx, server := t.Context(), redistest.StartInMemory(t)
	rdb := server.NewClient(t)
	for field, ttl := range map[string]time.Duration{"a": 400, "b": 1400, "c": 1600} {
		rdb.HSet(ctx, "k", field, "v")
		rdb.HPExpire(ctx, "k", ttl*time.Millisecond, field)
	}
	assert.Equal(t, rdb.HTTL(ctx, "k", "a", "b", "c").Val(), []int64{1, 2, 2})
	server.PoseAs(redistest.Valkey90)
	assert.Equal(t, rdb.HTTL(ctx, "k", "a", "b", "c").Val(), []int64{0, 1, 2})
}

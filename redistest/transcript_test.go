package redistest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// newTranscriptTest returns a test that checks lines of the form "command => reply", in which K
// stands for a key. A reply that starts with ! is a substring of an error. The lines run directly,
// in a script and in MULTI. The integration module runs the same lines on real servers.
func newTranscriptTest(lines string) func(*suite.Env) {
	return func(e *suite.Env) {
		for mode, run := range map[string]func(key string, args []any) *redis.Cmd{
			"plain": func(_ string, args []any) *redis.Cmd { return e.Redis.Do(e.Ctx, args...) },
			"script": func(key string, args []any) *redis.Cmd {
				return e.Redis.Eval(e.Ctx, "return redis.pcall(unpack(ARGV))", []string{key}, args...)
			},
			"multi": func(_ string, args []any) *redis.Cmd {
				tx := e.Redis.TxPipeline()
				cmd := tx.Do(e.Ctx, args...)
				_, _ = tx.Exec(e.Ctx) // cmd has the error.
				return cmd
			},
		} {
			for line := range strings.Lines(strings.TrimSpace(lines)) {
				command, expected, _ := strings.Cut(strings.TrimSpace(line), " => ")
				var args []any
				for arg := range strings.FieldsSeq(strings.ReplaceAll(command, " K", " "+e.Key(mode))) {
					args = append(args, arg)
				}
				reply, err := run(e.Key(mode), args).Result()
				if substring, isError := strings.CutPrefix(expected, "!"); isError {
					assert.True(e, err != nil && strings.Contains(err.Error(), substring), "%s: %s: actual %v, %v", mode, line, reply, err)
				} else {
					assert.True(e, err == nil && fmt.Sprint(reply) == expected, "%s: %s: actual %v, %v", mode, line, reply, err)
				}
			}
		}
	}
}

func TestServer_HIncrBy_MatchesRedis(t *testing.T) {
	suite.RunOnAllVersions(t, newTranscriptTest(`
		hincrby K f +1 => !not an integer
		exists K => 0
		hset K f 007 g 9223372036854775807 h -9223372036854775808 => 3
		hincrby K f 1 => !hash value is not an integer
		hincrby K g 1 => !would overflow
		hincrby K h -1 => !would overflow
		hincrby K i 0 => 0
		hdel K f g none => 2
		bitfield K get u8 0 => !WRONGTYPE`), suite.NotOnPlainMiniredis)
}

func TestServer_BitField_MatchesRedis(t *testing.T) {
	suite.RunOnAllVersions(t, newTranscriptTest(`
		bitfield_ro K get u8 0 => [0]
		bitfield K get u8 0 => [0]
		exists K => 0
		bitfield K set u3 0 5 set i5 3 -7 set u8 8 200 => [0 0 0]
		bitfield_ro K get u3 0 get i5 3 get u8 #1 get u5 3 => [5 -7 200 25]
		bitfield K incrby u8 8 60 overflow sat incrby u8 8 -10 overflow fail incrby u8 8 -1 incrby u8 8 2 => [4 0 <nil> 2]
		bitfield K overflow sat set u8 8 -1 set i8 8 -200 get i8 8 => [2 -1 -128]
		bitfield K overflow fail set u8 800 300 => [<nil>]
		strlen K => 101
		bitfield K set u8 0 1 get u64 0 => !Invalid bitfield type
		bitfield K get U8 0 => !Invalid bitfield type
		bitfield K get u8 -1 => !bit offset
		bitfield K get u8 4294967296 => !bit offset
		bitfield_ro K set u8 0 1 => !only supports the GET
		bitfield_ro K get u3 0 => [5]`), suite.NotOnPlainMiniredis)
}

func TestServer_FieldTTLCommands_MatchRedis(t *testing.T) {
	suite.RunOnAllVersions(t, newTranscriptTest(`
		hpexpire K 1000 fields 1 a => [-2]
		hset K a 1 b 2 c 3 => 3
		hpexpire K 900000 xx fields 1 a => [0]
		hpexpire K 900000 gt fields 1 a => [0]
		hpexpire K 900000 lt fields 2 a none => [1 -2]
		hexpire K 600 nx fields 2 a b => [0 1]
		hincrby K a 1 => 2
		hpersist K fields 2 a c => [1 -1]
		hset K b 2 => 0
		httl K fields 2 b none => [-1 -2]
		hexpire K 600 fields 1 b => [1]
		hmset K b 2 => OK
		hexpire K 600 nx fields 1 b => [1]
		hdel K b => 1
		hincrby K b 1 => 1
		hpexpiretime K fields 1 b => [-1]
		hexpire K -1 fields 1 b => !invalid expire time
		hexpire K 0 fields 1 b => [2]
		hexpireat K 1 fields 1 c => [2]
		hpexpireat K 7258118400000 fields 1 a => [1]
		hkeys K => [a]`), suite.NeedsFieldTTL, suite.NotOnPlainMiniredis)
}

func TestServer_HGetEx_MatchesRedis(t *testing.T) {
	suite.RunOnAllVersions(t, newTranscriptTest(`
		hgetex K ex 600 fields 1 a => [<nil>]
		exists K => 0
		hset K a 1 b 2 c 3 => 3
		hgetex K px 600000 fields 2 a none => [1 <nil>]
		hgetex K fields 1 a => [1]
		hpersist K fields 1 a => [1]
		hgetex K ex 600 fields 1 a => [1]
		hgetex K persist fields 1 a => [1]
		hpttl K fields 1 a => [-1]
		hgetex K pxat 1 fields 1 b => [2]
		hmget K a b => [1 <nil>]`), suite.NeedsHGetEx)
}

func TestServer_HGetDel_MatchesRedis(t *testing.T) {
	hasHGetDel := func(t suite.Target) bool { return t.HasHGetEx && !strings.HasPrefix(t.Version, "9.0") }
	suite.RunOnAllVersions(t, newTranscriptTest(`
		hset K a 1 c 3 => 2
		hgetdel K fields 2 c b => [3 <nil>]
		hkeys K => [a]`), hasHGetDel)
}

func TestServer_MSetEx_MatchesRedis(t *testing.T) {
	isRedis88 := func(t suite.Target) bool { return t.Server == "redis" && strings.HasPrefix(t.Version, "8.8") }
	// A Ring, a cluster client and a sharding proxy route by the first argument, which is not a key.
	suite.RunOnAllVersions(t, newTranscriptTest(`
		msetex 2 K1 a K2 b xx => 0
		msetex 1 K1 a ex 0 => !invalid expire time in 'msetex' command
		msetex 1 K1 a ex bad => !not an integer
		msetex 1 K1 a nx xx => !syntax error
		msetex 0 K1 a => !invalid numkeys
		msetex 2 K1 a => !wrong number
		msetex 2 K1 a K1 b nx pxat 7258118400000 => 1
		msetex 2 K2 c K1 c nx => 0
		mget K1 K2 => [b <nil>]
		msetex 2 K1 d K2 e keepttl => 1
		pexpiretime K1 => 7258118400000
		msetex 1 K1 f xx => 1
		pexpiretime K1 => -1
		msetex 2 K1 g K2 h pxat 1 => 1
		exists K1 K2 => 0`), isRedis88, suite.NotSharded)
}

func TestServer_DelIfEq_MatchesValkey(t *testing.T) {
	suite.RunOnAllVersions(t, newTranscriptTest(`
		delifeq K v => 0
		set K v => OK
		delifeq K other => 0
		delifeq K v => 1
		hset K f v => 1
		delifeq K v => !WRONGTYPE`), func(t suite.Target) bool { return t.Server == "valkey" })
}

func TestServer_HSetEx_MatchesRedis(t *testing.T) {
	suite.RunOnAllVersions(t, newTranscriptTest(`
		hsetex K pxat 1 fields 1 a 1 => 1
		hsetex K px 0 fields 1 a 1 => 1
		hsetex K fxx fields 1 a 1 => 0
		hsetex K ex -1 fields 1 a 1 => !invalid expire time
		hsetex K ex 5 px 5 fields 1 a 1 => !ERR
		hsetex K fnx fxx fields 1 a 1 => !ERR
		hsetex K fields 2 a 1 => !ERR
		hsetex K fields 0 a 1 => !ERR
		exists K => 0
		hsetex K fnx pxat 7258118400000 fields 3 a 0 b 2 a 1 => 1
		hsetex K fnx fields 2 c 3 a 9 => 0
		hsetex K fxx fields 2 a 9 c 3 => 0
		hmget K a b c => [1 2 <nil>]
		hsetex K keepttl fields 2 a 4 c 3 => 1
		hsetex K fxx fields 1 b 5 => 1
		hpexpiretime K fields 3 a b c => [7258118400000 -1 -1]
		hsetex K exat 7258118401 fields 1 b 6 => 1
		hexpiretime K fields 1 b => [7258118401]
		hsetex K exat 1 fields 2 a 7 d 7 => 1
		hmget K a b c d => [<nil> 6 3 <nil>]
		hsetex K pxat 1 fields 2 b 8 c 8 => 1
		exists K => 0
		set K v => OK
		hsetex K fields 1 a 1 => !WRONGTYPE`), suite.NeedsHGetEx)
}

func TestServer_EqualFieldDeadline_MatchesRedis(t *testing.T) {
	suite.RunOnAllVersions(t, newTranscriptTest(`
		hset K a 1 => 1
		hpexpireat K 7258118400000 fields 1 a => [1]
		hpexpireat K 7258118400000 lt fields 1 a => [0]
		hpexpireat K 7258118400000 gt fields 1 a => [0]
		hexpireat K 7258118400 lt fields 1 a => [0]
		hpexpireat K 7258118400001 gt fields 1 a => [1]
		hpexpireat K 7258118400000 lt fields 1 a => [1]
		hpexpiretime K fields 1 a => [7258118400000]`), suite.NeedsFieldTTL, suite.NotOnPlainMiniredis)
}

func TestServer_KeyDeadlines_MatchRedis(t *testing.T) {
	hasConditions := func(t suite.Target) bool { return !strings.HasPrefix(t.Version, "6.") }
	suite.RunOnAllVersions(t, newTranscriptTest(`
		pexpireat K 7258118400000 => 0
		pexpiretime K => -2
		set K v => OK
		pexpiretime K => -1
		expire K 600 xx => 0
		expire K 600 gt => 0
		expire K 600 gt lt => !not compatible
		expire K 600 nx xx => !not compatible
		expire K 600 never => !Unsupported option
		expire K 9223372036854775807 => !invalid expire time
		pexpireat K 7258118400000 lt => 1
		pexpireat K 7258118400000 lt => 0
		pexpireat K 7258118400000 gt => 0
		expireat K 7258118400 xx lt => 0
		pexpire K 600000 nx => 0
		pexpireat K 7258118400600 xx gt => 1
		expiretime K => 7258118401
		set K v pxat 7258118400000 => OK
		pexpireat K 7258118400000 lt => 0
		pexpiretime K => 7258118400000
		expire K -1 => 1
		exists K => 0
		set K v pxat 1 => OK
		exists K => 0`), hasConditions, suite.NotOnPlainMiniredis)
}

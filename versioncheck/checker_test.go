package versioncheck_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

// probeHook counts the round trips of probes, and can block or fail them.
type probeHook struct {
	roundTripCount atomic.Int32
	failDial       atomic.Bool
	barrier        atomic.Pointer[chan struct{}]
}

func (h *probeHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (h *probeHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h *probeHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[0].Name() != "hello" {
			return next(ctx, cmds)
		}
		h.roundTripCount.Add(1)
		if barrier := h.barrier.Load(); barrier != nil {
			<-*barrier
		}
		if h.failDial.Load() {
			return &net.OpError{Op: "dial", Err: errors.New("connection refused")}
		}
		return next(ctx, cmds)
	}
}

func (h *probeHook) blockProbes() (unblock func()) {
	barrier := make(chan struct{})
	h.barrier.Store(&barrier)
	return func() { close(barrier) }
}

func newHookedChecker(t *testing.T, opts ...versioncheck.Option) (*versioncheck.Checker, *redistest.Server, *probeHook) {
	server, hook := redistest.Start(t), &probeHook{}
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = rdb.Close() })
	rdb.AddHook(hook)
	return assert.Must(versioncheck.New(rdb, opts...)), server, hook
}

func TestFlag_Enabled_ConcurrentFirstCallsShareOneRoundTrip(t *testing.T) {
	checker, _, hook := newHookedChecker(t)
	flag := assert.Must(checker.Flag("f", versioncheck.HGetEx, versioncheck.Command("get")))
	assert.RunConcurrently(t, 200, func(int) { assert.Equal(t, flag.Enabled(t.Context()), true) })
	assert.Equal(t, hook.roundTripCount.Load(), 1)
}

func TestFlag_Enabled_DoesNotAllocate(t *testing.T) {
	checker, _, _ := newHookedChecker(t)
	enabled, disabled := assert.Must(checker.Flag("on", versioncheck.HGetEx)), assert.Must(checker.Flag("off", versioncheck.MSetEx))
	assert.Equal(t, []bool{enabled.Enabled(t.Context()), disabled.Enabled(t.Context())}, []bool{true, false})
	assert.Equal(t, testing.AllocsPerRun(1000, func() {
		enabled.Enabled(t.Context())
		disabled.Enabled(t.Context())
		assert.Must(checker.Supports(t.Context(), versioncheck.HGetEx))
	}), 0)
}

func TestFlag_Enabled_DoesNotWaitAfterFailedProbe(t *testing.T) {
	checker, _, hook := newHookedChecker(t)
	flag := assert.Must(checker.Flag("f", versioncheck.HGetEx))
	hook.failDial.Store(true)
	assert.Equal(t, flag.Enabled(t.Context()), false)
	unblock := hook.blockProbes()
	hook.failDial.Store(false)
	assert.Equal(t, flag.Enabled(t.Context()), false)
	unblock()
	assert.WaitUntil(t, "the flag is enabled", func() bool { return flag.Enabled(t.Context()) })
}

func TestFlag_Enabled_DoesNotWaitForBackgroundRefresh(t *testing.T) {
	checker, server, hook := newHookedChecker(t, versioncheck.WithMaxAge(time.Millisecond))
	flag := assert.Must(checker.Flag("f", versioncheck.HGetEx))
	assert.Must(checker.Refresh(t.Context()))
	unblock := hook.blockProbes()
	server.PoseAs(redistest.Redis74)
	assert.WaitUntil(t, "a refresh is in flight", func() bool { return flag.Enabled(t.Context()) && hook.roundTripCount.Load() > 1 })
	assert.Equal(t, flag.Enabled(t.Context()), true)
	unblock()
	assert.WaitUntil(t, "the flag is disabled", func() bool { return !flag.Enabled(t.Context()) })
	reason := flag.Why(t.Context())
	assert.True(t, strings.Contains(reason.Error(), "redis 7.4.0: hgetex: unsupported"), "Why returned %v", reason)
}

func TestChecker_Supports_DoesNotCacheNetworkError(t *testing.T) {
	checker, _, hook := newHookedChecker(t)
	hook.failDial.Store(true)
	err := assert.GetError(checker.Supports(t.Context(), versioncheck.HGetEx))
	assert.True(t, err != nil && !errors.Is(err, rediskit.ErrUnsupported), "expected a network error, actual %v", err)
	hook.failDial.Store(false)
	assert.Equal(t, assert.Must(checker.Supports(t.Context(), versioncheck.HGetEx)), true)
	hook.failDial.Store(true)
	assert.True(t, assert.GetError(checker.Refresh(t.Context())) != nil, "Refresh returned no error")
	assert.Equal(t, assert.Must(checker.Supports(t.Context(), versioncheck.HGetEx)), true)
}

func TestChecker_Require_RejectsInvalidRequirement(t *testing.T) {
	checker, _, _ := newHookedChecker(t)
	for _, invalid := range []versioncheck.Requirement{
		nil, versioncheck.Feature("x"), versioncheck.Command(""), versioncheck.Command("a b c"), versioncheck.AtLeast("", "8"),
		versioncheck.AtLeast("redis", "latest"), (*versioncheck.Flag)(nil), &versioncheck.Flag{},
	} {
		assert.ErrorIs(t, assert.GetError(checker.Flag("f", invalid)), rediskit.ErrInvalid)
		assert.ErrorIs(t, checker.Require(t.Context(), invalid), rediskit.ErrInvalid)
	}
}

func TestNew_RejectsInvalidOption(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr()})
	defer rdb.Close()
	for _, invalid := range []versioncheck.Option{versioncheck.WithMaxAge(0), versioncheck.WithDeclared("x"), versioncheck.WithDisabled("x")} {
		assert.ErrorIs(t, assert.GetError(versioncheck.New(rdb, invalid)), rediskit.ErrInvalid)
	}
}

func TestParseVersion_AcceptsCommonForms(t *testing.T) {
	for text, expected := range map[string]string{
		"8": "8.0.0", "v7.4": "7.4.0", " V7.4.2\n": "7.4.2", "7.4.0-rc1": "7.4.0", "7.4rc1": "7.4.0", "8.0-M03": "8.0.0",
		"7.2.4+build.5": "7.2.4", "6.2.6.1": "6.2.6", "7.x": "7.0.0", "7.4.1 (valkey)": "7.4.1", "8.0+": "8.0.0",
	} {
		actual, err := versioncheck.ParseVersion(text)
		assert.True(t, err == nil && actual.String() == expected, "%q: expected %s, actual %v, %v", text, expected, actual, err)
	}
}

func TestParseVersion_RejectsMalformedText(t *testing.T) {
	for _, text := range []string{"", "v", "latest", "7..4", "-1", "7,4", "7 4", "7. 4", "7-4", "99999999999"} {
		assert.ErrorIs(t, assert.GetError(versioncheck.ParseVersion(text)), rediskit.ErrInvalid)
	}
}

func TestVersion_Compare_IsNumeric(t *testing.T) {
	assert.Equal(t, versioncheck.Version{Major: 7, Minor: 10}.Compare(versioncheck.Version{Major: 7, Minor: 9, Patch: 9}), 1)
}

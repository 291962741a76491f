// Package suite runs one test on many servers and kinds of client.
//
// A test is written once, in the package that it tests, as a call of [Run]. Under "go test" it runs
// on redistest, on plain miniredis, and through a sharding proxy. The integration module starts
// real servers, describes them in [TargetsVariable], and runs the same tests again.
package suite

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
	_ "pgregory.net/rapid" // It declares the flags that SeedProperties sets.

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// If the environment variable ListVariable is set, [Run] prints ListPrefix and the test's name, and
// skips the test. The integration module finds the suite's tests this way.
const (
	ListVariable = "REDISKIT_SUITE_LIST"
	ListPrefix   = "suite test: "
)

// Main is a package's TestMain. It seeds the property tests, and fails the run if a goroutine leaks.
func Main(m *testing.M) {
	logging.Disable()
	assert.SeedProperties()
	SetMinParallelism(8)
	// miniredis allocates a Lua state for each script run, while the live heap is a few megabytes.
	// With the default GOGC, the collector would run almost continuously.
	debug.SetGCPercent(800)
	debug.SetMemoryLimit(512 << 20)
	goleak.VerifyTestMain(m)
}

// SetMinParallelism raises the default of go test's -parallel flag to at least count, so that tests
// that wait for a timeout or a TTL do not leave CPUs idle. Call it from TestMain.
func SetMinParallelism(count int) {
	if err := flag.Set("test.parallel", strconv.Itoa(max(count, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
}

// Run runs body as a subtest on every target that meets all the needs, each time with a new client.
// It skips t if there is no such target. It calls t.Parallel, so call it once for each t.
//
// Tests share a real server, so body must not flush it, and must use only keys from its [Env].
func Run(t *testing.T, body func(e *Env), needs ...Need) {
	t.Helper()
	runOnTargets(t, listDefaultTargets(), body, needs)
}

// RunOnAllVersions is [Run] with more in-process targets: every version that redistest emulates,
// with both protocols. Use it for quick tests of version detection or of reply encoding.
func RunOnAllVersions(t *testing.T, body func(e *Env), needs ...Need) {
	t.Helper()
	runOnTargets(t, listAllTargets(), body, needs)
}

func runOnTargets(t *testing.T, inProcessTargets []Target, body func(e *Env), needs []Need) {
	t.Helper()
	if os.Getenv(ListVariable) != "" {
		fmt.Println(ListPrefix + t.Name())
		t.SkipNow()
	}
	t.Parallel()
	targets, err := loadTargets(inProcessTargets)
	assert.NoError(t, err)
	targets = slices.DeleteFunc(targets, func(target Target) bool { return !target.meetsNeeds(needs) })
	if len(targets) == 0 {
		t.SkipNow()
	}
	for _, target := range targets {
		t.Run(target.Label, func(t *testing.T) {
			t.Parallel()
			defer assert.RecoverMust(t)
			e := &Env{T: t, Target: target, Ctx: t.Context(), Prefix: "suite:{" + rand.Text() + "}:"}
			e.Redis, e.advanceTime = target.open(t)
			e.Redis.AddHook(&e.recorder)
			body(e)
		})
	}
}

// Need reports whether a test applies to a target.
type Need func(Target) bool

// NeedsFieldTTL selects the servers that have field TTLs.
func NeedsFieldTTL(t Target) bool { return t.HasFieldTTL }

// NeedsHGetEx selects the servers that have HGETEX.
func NeedsHGetEx(t Target) bool { return t.HasHGetEx }

// NeedsBlockingHooks selects the clients on which a go-redis hook can prevent a
// command from being sent. An AutoPipeliner may send it regardless of the hook.
func NeedsBlockingHooks(t Target) bool { return !t.Client.isAutoPipeliner() }

// NotOnPlainMiniredis excludes plain miniredis, for behavior in which it differs from real servers.
func NotOnPlainMiniredis(t Target) bool { return !t.PlainMiniredis }

// OnlyOnPlainMiniredis selects plain miniredis.
func OnlyOnPlainMiniredis(t Target) bool { return t.PlainMiniredis }

// OnlyWithoutFieldTTL selects the servers that lack field TTLs.
func OnlyWithoutFieldTTL(t Target) bool { return !t.HasFieldTTL }

// NotSharded selects the targets on which one call can write keys with different hash tags.
func NotSharded(t Target) bool { return !t.Sharded }

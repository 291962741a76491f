package conformance_test

import (
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

// synctest.Test panics if a goroutine that started inside it is still blocked at its end. Each
// call is also checked directly, so that a goroutine with an idle timeout is detected.
func TestEveryCall_WorksInSynctestAndLeavesNoGoroutine(t *testing.T) {
	for _, version := range []redistest.Version{redistest.Redis80, redistest.Redis74} {
		runInBubble(t, func(t *testing.T) {
			server, ctx := redistest.StartInMemory(t), t.Context()
			server.PoseAs(version)
			for _, c := range listCalls(server.NewClient(t)) {
				assert.RunConcurrently(t, 3, func(caller int) {
					err := c.run(ctx, c.prepareKey(ctx, fmt.Sprint("{", caller, "}", c.name)))
					assert.True(t, err == nil, "%s on %v: %v", c.name, version, err)
				})
				synctest.Wait()
				stack := findLibraryGoroutine()
				assert.True(t, stack == "", "a goroutine outlived %s on %v:\n%s", c.name, version, stack)
			}
		})
	}
}

var (
	bubblePattern           = regexp.MustCompile(`synctest bubble \d+\b`)
	libraryGoroutinePattern = regexp.MustCompile(`rediskit/(counter|fieldcache|initkeys|packed|versioncheck|internal/(engine|batchqueue|loadgroup|localcache))\.`)
)

// findLibraryGoroutine returns the stack of a goroutine in the caller's synctest bubble that runs
// library code, or "" if there is none.
func findLibraryGoroutine() string {
	buffer := make([]byte, 64<<10)
	length := runtime.Stack(buffer, true)
	for ; length == len(buffer); length = runtime.Stack(buffer, true) {
		buffer = make([]byte, 4*len(buffer))
	}
	stacks := strings.Split(string(buffer[:length]), "\n\n")
	bubble := assert.Must(regexp.Compile(bubblePattern.FindString(stacks[0]) + `\b`))
	for _, stack := range stacks[1:] {
		if header, _, _ := strings.Cut(stack, "\n"); bubble.MatchString(header) && libraryGoroutinePattern.MatchString(stack) {
			return stack
		}
	}
	return ""
}

// runInBubble is synctest.Test for a test that may exhaust a connection pool. go-redis keeps the
// timers of pool waits in a global sync.Pool, and a timer that crosses the boundary of a bubble
// hangs or crashes the process. Two collections empty that pool. t must not be parallel.
func runInBubble(t *testing.T, body func(t *testing.T)) {
	t.Helper()
	emptySyncPools := func() {
		runtime.GC()
		runtime.GC()
	}
	emptySyncPools()
	defer emptySyncPools()
	synctest.Test(t, body)
}

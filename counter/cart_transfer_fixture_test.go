package counter_test

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// transferStep identifies a request of Merge. An atomic merge counts as extractStep.
type transferStep int

const (
	otherRequest transferStep = iota
	prepareStep
	extractStep
	applyStep
	deleteStep
	cleanupStep
)

// rejectWithoutRetry fails a request with an error that the library does not retry.
var rejectWithoutRetry = respproxy.Reject("OOM command not allowed when used memory > 'maxmemory'.")

// transferFixture has two carts behind a proxy that rejects HELLO, so Merge uses a transfer.
// The source has tea:3, the destination has tea:4, and WithMaxQuantity is 5.
type transferFixture struct {
	*suite.Env
	proxy               *respproxy.Proxy
	cart                *counter.Cart
	source, destination string
	// usedKeys is the set of keys that requests have named.
	usedKeys sync.Map
}

func runTransferTest(t *testing.T, test func(f *transferFixture)) {
	suite.Run(t, func(e *suite.Env) {
		directClient, _ := e.Redis.(*redis.Client)
		addr := cmp.Or(e.Routes[directClient.Options().Addr], directClient.Options().Addr)
		f := &transferFixture{Env: e, proxy: assert.Must(respproxy.Start(addr, addr)), source: e.KeyWithTag("guest"), destination: e.KeyWithTag("user")}
		e.Cleanup(f.proxy.Close)
		rdb := redis.NewClient(&redis.Options{Addr: f.proxy.Addr(), ReadTimeout: time.Minute})
		e.Cleanup(func() { _ = rdb.Close() })
		f.cart = assert.Must(counter.NewCart(rdb, counter.WithMaxQuantity(5), counter.WithoutBatching()))
		f.loadScripts()
		test(f)
	}, func(target suite.Target) bool {
		return target.Client == suite.Plain && !target.Sharded && target.Protocol != 2
	})
}

// loadScripts runs one merge, after which each step is one request.
func (f *transferFixture) loadScripts() {
	f.reset()
	assert.Must(f.merge())
	f.reset()
}

// useSameSlot moves both carts to one slot, so that Merge is atomic.
func (f *transferFixture) useSameSlot() {
	f.source, f.destination = f.Key("guest"), f.Key("user")
	f.loadScripts()
}

func (f *transferFixture) reset() {
	f.forwardAll()
	f.Do("hset", f.source, "tea", 3)
	f.Do("hset", f.destination, "tea", 4)
}

func (f *transferFixture) merge() (counter.Items, error) {
	return f.cart.Merge(f.Ctx, f.source, f.destination)
}

// classifyRequest identifies a step by the keys and the arguments of its script.
func classifyRequest(request respproxy.Request) transferStep {
	keys := request.Keys()
	hasReceipt := strings.Contains(keys[len(keys)-1], ":rk:once:")
	isCleanupAction := func(arg string) bool { return arg == "delete" || arg == "expire" || arg == "clear overflow" }
	switch {
	case !hasReceipt:
		return otherRequest
	case len(keys) >= 4:
		return extractStep
	case strings.Contains(keys[1], ":rk:merge:"):
		return deleteStep
	case len(keys) == 3:
		return applyStep
	case slices.ContainsFunc(request[0], isCleanupAction):
		return cleanupStep
	}
	return prepareStep
}

// setRule lets decide choose the action for each request that has keys.
func (f *transferFixture) setRule(decide func(step transferStep) respproxy.Action) {
	f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
		if len(request.Keys()) == 0 {
			return respproxy.Forward()
		}
		for _, key := range request.Keys() {
			f.usedKeys.Store(key, true)
		}
		return decide(classifyRequest(request))
	})
}

func (f *transferFixture) forwardAll() {
	f.setRule(func(transferStep) respproxy.Action { return respproxy.Forward() })
}

// interceptOnce lets decide choose the action for the next request of one step.
func (f *transferFixture) interceptOnce(interceptedStep transferStep, decide func() respproxy.Action) {
	var isIntercepted atomic.Bool
	f.setRule(func(step transferStep) respproxy.Action {
		if step == interceptedStep && !isIntercepted.Swap(true) {
			return decide()
		}
		return respproxy.Forward()
	})
}

func (f *transferFixture) injectFault(step transferStep, action respproxy.Action) {
	f.interceptOnce(step, func() respproxy.Action { return action })
}

// runBefore calls hook before the next request of step is forwarded.
func (f *transferFixture) runBefore(step transferStep, hook func()) {
	f.interceptOnce(step, func() respproxy.Action {
		hook()
		return respproxy.Forward()
	})
}

// mergeUntil runs a merge as if its process crashed before stopStep.
func (f *transferFixture) mergeUntil(stopStep transferStep) {
	var isStopped atomic.Bool
	f.setRule(func(step transferStep) respproxy.Action {
		if step == stopStep || isStopped.Load() {
			isStopped.Store(true)
			return rejectWithoutRetry
		}
		return respproxy.Forward()
	})
	_, _ = f.merge() // It succeeds if stopStep follows applyStep.
	f.forwardAll()
}

// getReceiptKey returns the key of the receipt of the source's pending transfer.
func (f *transferFixture) getReceiptKey() string {
	const tokenLength = 26
	record, _ := f.Do("get", getTransferKey(f.source)).(string)
	return f.destination + ":rk:once:" + computeDigest(f.destination, strings.TrimPrefix(record, "6:moving26:")[:tokenLength])
}

func (f *transferFixture) assertTea(expectedInSource, expectedInDestination int64) {
	f.Helper()
	getTea := func(key string) int64 { return assert.Must(newCart(f.Env).Items(f.Ctx, key))["tea"] }
	assert.Equal(f, []int64{getTea(f.source), getTea(f.destination)}, []int64{expectedInSource, expectedInDestination})
}

// listAuxiliaryKeys returns the auxiliary keys that requests have named, and whose PTTL satisfies isMatch.
func (f *transferFixture) listAuxiliaryKeys(isMatch func(ttlMillis int64) bool) (keys []string) {
	for usedKey := range f.usedKeys.Range {
		if key, _ := usedKey.(string); strings.Contains(key, ":rk:") && isMatch(f.KeyTTL(key)) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (f *transferFixture) listPersistentKeys() []string {
	return f.listAuxiliaryKeys(func(ttlMillis int64) bool { return ttlMillis == -1 })
}

// assertNoLeak checks that every auxiliary key has a TTL.
func (f *transferFixture) assertNoLeak() {
	f.Helper()
	assert.Equal(f, f.listPersistentKeys(), nil)
}

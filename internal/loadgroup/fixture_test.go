package loadgroup

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var (
	errSource = errors.New("source unavailable")
	errStore  = errors.New("store unavailable")
)

type storedLease struct {
	token                                string
	durationEnd, heartbeatEnd, expiresAt time.Time
}

type storedBackoff struct {
	until        time.Time
	failureCount int
}

// fakeStore is a LeaseStore in memory. The shard of a key is the part before its first slash.
type fakeStore struct {
	mu       sync.Mutex
	values   map[string]string
	notFound map[string]bool
	leases   map[string]storedLease
	backoffs map[string]storedBackoff
	counts   map[string]int
	// intercept, if set, runs before and after each method, with a stage such as "before acquire".
	// Its error becomes the result.
	intercept func(ctx context.Context, stage, firstKey string) error
}

func (s *fakeStore) setIntercept(intercept func(ctx context.Context, stage, firstKey string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

func (s *fakeStore) execute(ctx context.Context, method, firstKey string, apply func()) error {
	s.mu.Lock()
	s.counts[method]++
	intercept := s.intercept
	s.mu.Unlock()
	if intercept == nil {
		intercept = func(context.Context, string, string) error { return nil }
	}
	if err := intercept(ctx, "before "+method, firstKey); err != nil {
		return err
	}
	s.mu.Lock()
	apply()
	s.mu.Unlock()
	return intercept(ctx, "after "+method, firstKey)
}

func (s *fakeStore) Acquire(ctx context.Context, leases []Lease, terms Terms) []Acquisition {
	replies := make([]Acquisition, len(leases))
	err := s.execute(ctx, "acquire", leases[0].Key, func() {
		for i, l := range leases {
			replies[i] = s.acquireOne(l, terms)
		}
	})
	for i := 0; err != nil && i < len(replies); i++ {
		replies[i] = Acquisition{Err: err}
	}
	return replies
}

func (s *fakeStore) acquireOne(l Lease, terms Terms) Acquisition {
	now := time.Now()
	value, hasValue := s.values[l.Key]
	holder := s.leases[l.Key]
	switch {
	case terms.IsRefresh && (value != l.Replaces || now.Before(s.backoffs[l.Key].until)):
		return Acquisition{Status: NotDue}
	case hasValue && value != l.Replaces:
		return Acquisition{Status: Cached, Encoded: value}
	case s.notFound[l.Key]:
		return Acquisition{Status: CachedNotFound}
	case now.Before(holder.expiresAt) && now.Before(holder.heartbeatEnd) && (terms.IsRefresh || now.Before(holder.durationEnd)):
		return Acquisition{Status: Held, HolderToken: holder.token}
	}
	s.leases[l.Key] = storedLease{l.Token, now.Add(terms.Duration), now.Add(terms.HeartbeatTimeout), now.Add(terms.TTL)}
	return Acquisition{Status: Acquired, FailureCount: s.backoffs[l.Key].failureCount}
}

// confirmEach calls apply for each of count leases that is still held.
func (s *fakeStore) confirmEach(ctx context.Context, method string, count int, getLease func(i int) Lease, apply func(i int)) []Confirmation {
	replies := make([]Confirmation, count)
	err := s.execute(ctx, method, getLease(0).Key, func() {
		for i := range replies {
			holder := s.leases[getLease(i).Key]
			if replies[i].WasHeld = holder.token == getLease(i).Token && time.Now().Before(holder.expiresAt); replies[i].WasHeld {
				apply(i)
			}
		}
	})
	for i := 0; err != nil && i < count; i++ {
		replies[i] = Confirmation{Err: err}
	}
	return replies
}

func (s *fakeStore) Renew(ctx context.Context, leases []Lease, terms Terms) []Confirmation {
	return s.confirmEach(ctx, "renew", len(leases), func(i int) Lease { return leases[i] }, func(i int) {
		holder := s.leases[leases[i].Key]
		holder.heartbeatEnd, holder.expiresAt = time.Now().Add(terms.HeartbeatTimeout), time.Now().Add(terms.TTL)
		s.leases[leases[i].Key] = holder
	})
}

func (s *fakeStore) Complete(ctx context.Context, completions []Completion) []Confirmation {
	method := "release"
	if completions[0].Action == Fill {
		method = "fill"
	}
	return s.confirmEach(ctx, method, len(completions), func(i int) Lease { return completions[i].Lease }, func(i int) {
		c := completions[i]
		delete(s.leases, c.Key)
		delete(s.backoffs, c.Key)
		switch c.Action {
		case Fill:
			s.values[c.Key] = c.Encoded
		case MarkNotFound:
			delete(s.values, c.Key)
			s.notFound[c.Key] = c.TTL > 0
		case BackOff:
			s.backoffs[c.Key] = storedBackoff{time.Now().Add(c.TTL), c.FailureCount}
		case Release:
		}
	})
}

func (s *fakeStore) invalidate(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.values, key)
	delete(s.leases, key)
}

func (s *fakeStore) getValue(key string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[key]
}

func (s *fakeStore) getLeaseCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.leases, func(_ string, l storedLease) bool { return !time.Now().Before(l.expiresAt) })
	return len(s.leases)
}

func (s *fakeStore) getCallCount(method string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[method]
}

// fixture is a store and the Groups, one for each simulated process, that share it.
type fixture struct {
	*testing.T
	store     *fakeStore
	group     *Group
	groups    []*Group
	loadCount atomic.Int64
	// request is the template of all requests.
	request Request

	mu     sync.Mutex
	events []Event
}

// runInBubble runs test under synctest, which fails if a goroutine is left. It also checks that
// no Group retains state.
func runInBubble(t *testing.T, test func(f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, store: &fakeStore{
			values: map[string]string{}, notFound: map[string]bool{}, leases: map[string]storedLease{},
			backoffs: map[string]storedBackoff{}, counts: map[string]int{},
		}}
		f.group = f.addGroup()
		f.request = Request{Field: "f", Store: f.store, LeaseDuration: 10 * time.Second, Observe: func(_ context.Context, event Event) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.events = append(f.events, event)
		}}
		test(f)
		synctest.Wait()
		for _, g := range f.groups {
			g.mu.Lock()
			assert.Equal(t, []int{len(g.entries), len(g.batches), g.backgroundLoads.Len(), g.refreshes.acquiringCount}, []int{0, 0, 0, 0})
			g.mu.Unlock()
		}
	})
}

func (f *fixture) addGroup() *Group {
	f.groups = append(f.groups, New())
	return f.groups[len(f.groups)-1]
}

func (f *fixture) listEventKinds() (kinds []EventKind) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, event := range f.events {
		kinds = append(kinds, event.Kind)
	}
	return kinds
}

// loader returns the value of all keys of a load.
type loader = func(context.Context) (string, error)

// returnAfter returns a loader that takes delay unless its context ends.
func returnAfter(delay time.Duration, value string, err error) loader {
	return func(ctx context.Context) (string, error) {
		select {
		case <-time.After(delay):
			return value, err
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func returnValue(value string) loader { return returnAfter(0, value, nil) }

func newValue(text string) Value {
	return Value{IsFound: true, Decoded: text, Encoded: text, IsEncoded: true}
}

func (f *fixture) newRequest(load loader) Request {
	request := f.request
	request.Load = func(ctx context.Context, keys []string) ([]Value, error) {
		f.loadCount.Add(1)
		text, err := load(ctx)
		if err != nil {
			return nil, err
		}
		values := make([]Value, len(keys))
		for i := range values {
			values[i] = newValue(text)
		}
		return values, nil
	}
	return request
}

func newItems(keys ...string) []Item {
	items := make([]Item, len(keys))
	for i, key := range keys {
		items[i].Key = key
		if shard, _, found := strings.Cut(key, "/"); found {
			items[i].Shard = shard
		}
	}
	return items
}

// pendingCall is a call of Group.Load on another goroutine.
type pendingCall struct {
	done    chan struct{}
	results []Result
	elapsed time.Duration
}

// startCall returns once the call has finished or is blocked.
func (f *fixture) startCall(ctx context.Context, g *Group, request Request, items []Item) *pendingCall {
	call, startedAt := &pendingCall{done: make(chan struct{})}, time.Now()
	go func() {
		defer close(call.done)
		call.results = assert.Must(g.Load(ctx, request, items))
		call.elapsed = time.Since(startedAt)
	}()
	synctest.Wait()
	return call
}

func (f *fixture) startLoad(ctx context.Context, load loader, keys ...string) *pendingCall {
	return f.startCall(ctx, f.group, f.newRequest(load), newItems(keys...))
}

// withTimeout returns a context that ends after timeout.
func (f *fixture) withTimeout(timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), timeout)
	f.Cleanup(cancel)
	return ctx
}

func (c *pendingCall) waitForResult() Result {
	<-c.done
	return c.results[0]
}

// waitForValue returns the first value of the call, or the text of its error.
func (c *pendingCall) waitForValue() string {
	result := c.waitForResult()
	if result.Err != nil {
		return result.Err.Error()
	}
	if text, isOwn := result.Decoded.(string); isOwn {
		return text
	}
	return result.Encoded
}

// stallAt returns an intercept that blocks the given stage for keys with keyPrefix.
func stallAt(stalledStage, keyPrefix string, delay time.Duration) func(context.Context, string, string) error {
	return func(ctx context.Context, stage, key string) error {
		if stage != stalledStage || !strings.HasPrefix(key, keyPrefix) {
			return nil
		}
		return assert.GetError(returnAfter(delay, "", nil)(ctx))
	}
}

// failAt returns an intercept that fails the given stage.
func failAt(failedStage string, err error) func(context.Context, string, string) error {
	return func(_ context.Context, stage, _ string) error {
		if stage == failedStage {
			return err
		}
		return nil
	}
}

// assertErrorIs is assert.ErrorIs for an error that is not yet wrapped in an OpError.
func assertErrorIs(f *fixture, actual, expected error) {
	f.Helper()
	assert.True(f, errors.Is(actual, expected), "error is %v, expected %v", actual, expected)
}

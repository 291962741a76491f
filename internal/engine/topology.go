package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/slot"
)

// keyRule is the constraint on the keys of one command or transaction.
type keyRule uint32

const (
	// ruleUnknown applies to a single address until it has been probed. One address is not
	// necessarily one server: a proxy routes a script by its first key and ignores the others.
	ruleUnknown keyRule = iota
	ruleSameTag
	ruleSameSlot
	ruleAnyKeys
)

// getInitialKeyRule returns the rule that the client's type implies.
func getInitialKeyRule(topology goredis.Topology) keyRule {
	switch topology {
	case goredis.TopologySingleAddr:
		return ruleUnknown
	case goredis.TopologyCluster:
		return ruleSameSlot
	default:
		return ruleSameTag
	}
}

// provisionalRuleTTL is how long ruleSameTag is assumed after the endpoint closed the connection
// on HELLO. A network fault has the same symptom, so the probe is then repeated.
const provisionalRuleTTL = 10 * time.Second

// topologyState caches the key rule of an engine's endpoint.
type topologyState struct {
	rule atomic.Uint32 // a keyRule

	probeMu     sync.Mutex
	latestProbe *topologyProbe // nil before the first probe
}

// topologyProbe is one HELLO request, shared by all callers that wait for it. rule, err and
// endTime may be read once done is closed.
type topologyProbe struct {
	done      chan struct{}
	startTime time.Time
	rule      keyRule
	err       error
	endTime   time.Time
}

// isExpired reports whether the probe has completed and its result must not be reused.
func (p *topologyProbe) isExpired() bool {
	select {
	case <-p.done:
		return p.err != nil || time.Since(p.endTime) > provisionalRuleTTL
	default:
		return false
	}
}

func (s *topologyState) setKeyRule(rule keyRule) { s.rule.Store(uint32(rule)) }

// getCachedKeyRule does no I/O, and may return ruleUnknown. ruleSameSlot, which a CROSSSLOT
// reply sets, takes precedence over Settings.SingleServer.
func (h *Handle) getCachedKeyRule() keyRule {
	rule := keyRule(h.rule.Load())
	if h.settings.SingleServer && rule != ruleSameSlot {
		return ruleAnyKeys
	}
	return rule
}

// resolveKeyRule returns the cached rule, or else waits for a topology probe.
func (h *Handle) resolveKeyRule(ctx context.Context) (keyRule, error) {
	if rule := h.getCachedKeyRule(); rule != ruleUnknown {
		return rule, nil
	}
	if err := ctx.Err(); err != nil {
		return ruleUnknown, err
	}
	probe := h.startTopologyProbe()
	select {
	case <-probe.done:
		return probe.rule, probe.err
	case <-ctx.Done():
		return ruleUnknown, ctx.Err()
	}
}

// maxProbeWait bounds how long pipelines are delayed by one topology probe.
const maxProbeWait = 20 * time.Millisecond

// probeForScriptRuns probes the endpoint if that could let calls on different keys share a script
// run. It waits for the result, so that the probe does not normally outlive the calls.
func (e *engine) probeForScriptRuns(calls []*call) {
	needsRule := func(c *call) bool {
		return c.request.script != nil && c.request.handle.getCachedKeyRule() == ruleUnknown
	}
	if len(calls) == 1 || keyRule(e.rule.Load()) != ruleUnknown || !slices.ContainsFunc(calls, needsRule) {
		return
	}
	probe := e.startTopologyProbe()
	select {
	case <-probe.done:
	case <-time.After(maxProbeWait - time.Since(probe.startTime)):
	}
}

// startTopologyProbe returns the latest probe, or starts one if that has expired. The probe
// uses no caller's context, so that one caller's cancellation does not fail the others.
func (e *engine) startTopologyProbe() *topologyProbe {
	e.probeMu.Lock()
	defer e.probeMu.Unlock()
	if e.latestProbe != nil && !e.latestProbe.isExpired() {
		return e.latestProbe
	}
	probe := &topologyProbe{done: make(chan struct{}), startTime: time.Now()}
	e.latestProbe = probe
	go func() {
		defer close(probe.done)
		probe.rule, probe.err = e.probeKeyRule()
		probe.endTime = time.Now()
	}()
	return probe
}

// probeCommandOp sends the command in Args.
var probeCommandOp = &Op[[]any, any]{
	Kind:   Read,
	Encode: func(r *Request, in Input[[]any]) { r.Args(in.Args...) },
	Decode: DecodeValue[[]any, any],
}

// singleServerNames are the values of HELLO's "server" property whose standalone mode is known
// to mean one keyspace.
var singleServerNames = []string{"redis", "valkey", "miniredis"}

// probeKeyRule derives the key rule from the reply to HELLO, and caches it unless it is provisional.
func (e *engine) probeKeyRule() (keyRule, error) {
	ctx, h := context.Background(), &Handle{engine: e, settings: Settings{Unbatched: true, alwaysRetries: true}}
	reply, err := probeCommandOp.Do(ctx, h, Input[[]any]{Args: e.client.GetHelloCommand()})
	if goredis.IsConnectionClosed(err) {
		// Some proxies close the connection on HELLO, and reply to other commands.
		if _, pingErr := probeCommandOp.Do(ctx, h, Input[[]any]{Args: []any{"ping"}}); pingErr == nil || goredis.IsReply(pingErr) {
			return ruleSameTag, nil
		}
	}
	// Any other error reply means that the endpoint does not implement HELLO.
	if err != nil && (!goredis.IsReply(err) || goredis.IsTransientRejection(err) || errors.Is(err, rediskit.ErrDenied)) {
		return ruleUnknown, fmt.Errorf("probing the endpoint's topology with HELLO: %w", err)
	}
	rule := ruleSameTag
	switch properties := goredis.ParseHelloReply(reply); {
	case properties["mode"] == "cluster":
		rule = ruleSameSlot
	case properties["mode"] == "standalone" && slices.Contains(singleServerNames, properties["server"]):
		rule = ruleAnyKeys
	}
	// A concurrent CROSSSLOT reply may have set the rule, and takes precedence.
	e.rule.CompareAndSwap(uint32(ruleUnknown), uint32(rule))
	return keyRule(e.rule.Load()), nil
}

// CheckSameSlot returns ErrCrossSlot unless one command can write all of keys, which must not be
// empty. If their hash tags differ it may probe the endpoint, and can then fail like a read.
func (h *Handle) CheckSameSlot(ctx context.Context, keys ...string) error {
	if h.getCachedKeyRule() == ruleAnyKeys {
		return nil
	}
	firstTag := slot.Tag(keys[0])
	for _, key := range keys[1:] {
		if slot.Tag(key) == firstTag {
			continue
		}
		rule, err := h.resolveKeyRule(ctx)
		if err != nil || rule == ruleAnyKeys {
			return err
		}
		if rule == ruleSameTag || slot.Of(key) != slot.Of(keys[0]) {
			return h.newCrossSlotError(rule, keys[0], key)
		}
	}
	return nil
}

func (h *Handle) newCrossSlotError(rule keyRule, firstKey, secondKey string) error {
	var hint string
	if rule == ruleSameTag && h.client.Topology != goredis.TopologyRing {
		hint = "; the endpoint did not identify itself as a single server: if it is one, use WithSingleServer"
	}
	return fail.With(rediskit.ErrCrossSlot, "%q and %q need the same {hash tag}%s", rediskit.Shorten(firstKey), rediskit.Shorten(secondKey), hint)
}

// CanBatchTransactions reports whether calls of Atomic operations can share one MULTI. Otherwise
// each costs a round trip, and a script is cheaper. It may probe the endpoint, and can then fail
// like a read.
func (h *Handle) CanBatchTransactions(ctx context.Context) (bool, error) {
	if h.client.DisableBatching {
		return false, nil
	}
	_, err := h.resolveKeyRule(ctx)
	return h.canShareTransaction(), err
}

// canShareTransaction reports whether calls on any keys can be sent in one TxPipeline. That
// includes a Ring, where go-redis sends one MULTI per shard.
func (e *engine) canShareTransaction() bool {
	return keyRule(e.rule.Load()) == ruleAnyKeys || e.client.Topology == goredis.TopologyRing
}

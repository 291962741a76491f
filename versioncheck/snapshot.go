package versioncheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rediskit/rediskit/internal/goredis"
)

// probeTimeout bounds the time for which an unresponsive node delays the other nodes' results.
const probeTimeout = 3 * time.Second

var (
	errProbeTimeout = fmt.Errorf("no reply to the probe within %v: %w", probeTimeout, os.ErrDeadlineExceeded)
	errNoNodes      = errors.New("all ring shards are down")
)

// snapshot is the immutable result of one probe of all nodes.
type snapshot struct {
	report Report
	nodes  []nodeState // in the order of report.Nodes
}

// nodeState is a [Node] with the results that a [Report] does not expose.
type nodeState struct {
	Node
	noEviction     Status // the status of [NoEviction]; empty means Unknown
	evictionPolicy string
	// inferredFrom contains the error reply of each feature that is Missing only because that
	// reply was repeated while the control commands behaved normally.
	inferredFrom map[Feature]error
}

func newSnapshot(nodes []nodeState) *snapshot {
	slices.SortFunc(nodes, func(a, b nodeState) int { return cmp.Compare(a.Addr, b.Addr) })
	s := &snapshot{nodes: nodes}
	for _, node := range nodes {
		s.report.Nodes = append(s.report.Nodes, node.Node)
	}
	return s
}

// hasCommands reports whether s is not nil and has a status for each of commands.
func (s *snapshot) hasCommands(commands []string) bool {
	return s != nil && !slices.ContainsFunc(commands, func(name string) bool { return s.nodes[0].Commands[name] == "" })
}

func (s *snapshot) hasInferredStatus() bool {
	return slices.ContainsFunc(s.nodes, func(node nodeState) bool { return len(node.inferredFrom) > 0 })
}

// probeAllNodes probes the nodes concurrently. A node whose probe fails keeps its state from
// previous, which may be nil. It returns an error only if the probe fails on every node.
func (c *Checker) probeAllNodes(commands []string, previous *snapshot) (*snapshot, error) {
	if c.declared != nil {
		return newSnapshot([]nodeState{{Node: c.fillStatuses(Node{Features: c.declared}, commands, Missing)}}), nil
	}
	previousByAddr := make(map[string]nodeState)
	if previous != nil {
		for _, node := range previous.nodes {
			previousByAddr[node.Addr] = node
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	targets, err := runUntilTimeout(ctx, func() ([]goredis.Node, error) { return c.handle.ListNodes(ctx) })
	if err != nil {
		return nil, err
	}
	nodes, errs := make([]nodeState, len(targets)), make([]error, len(targets))
	var group sync.WaitGroup
	for i, target := range targets {
		group.Go(func() {
			node, err := runUntilTimeout(ctx, func() (nodeState, error) { return probeNode(ctx, target, commands) })
			if err != nil {
				node = previousByAddr[target.Addr]
				node.Error = err.Error()
			}
			node.Addr = target.Addr
			node.Node = c.fillStatuses(node.Node, commands, Unknown)
			nodes[i], errs[i] = node, err
		})
	}
	group.Wait()
	if !slices.Contains(errs, nil) {
		return nil, cmp.Or(errors.Join(errs...), errNoNodes)
	}
	var remaining []nodeState
	for i, node := range nodes {
		if !goredis.IsRemoved(errs[i]) {
			remaining = append(remaining, node)
		}
	}
	return newSnapshot(remaining), nil
}

// runUntilTimeout returns errProbeTimeout when ctx ends, because go-redis may ignore ctx.
func runUntilTimeout[T any](ctx context.Context, run func() (T, error)) (T, error) {
	var (
		result, zero T
		err          error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = run()
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return zero, errProbeTimeout
	}
}

// fillStatuses returns a copy of node with a status for every feature and for each of commands.
// A feature without a status gets defaultStatus.
func (c *Checker) fillStatuses(node Node, commands []string, defaultStatus Status) Node {
	filled := node
	filled.Features, filled.Commands = make(map[Feature]Status), make(map[string]Status)
	for _, feature := range sortedFeatures {
		filled.Features[feature] = cmp.Or(node.Features[feature], defaultStatus)
	}
	for _, feature := range c.disabled {
		filled.Features[feature] = Missing
	}
	for _, name := range commands {
		filled.Commands[name] = cmp.Or(node.Commands[name], Unknown)
		// Unlike COMMAND INFO, a feature's probe needs no permission and reflects the ACL.
		if feature, found := findFeature(name); found {
			filled.Commands[name] = filled.Features[feature]
		}
	}
	return filled
}

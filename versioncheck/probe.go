package versioncheck

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/goredis"
)

const (
	probeKey        = goredis.ProbeKey
	maxSendAttempts = 3

	// Every server has positiveControl, and none has negativeControl.
	positiveControl = "hexists"
	negativeControl = "rediskitprobe"
)

// probeNode returns one node's identity and statuses.
//
// Vendors word "unknown command" in many ways, so an error reply that is not recognized makes a
// feature Missing if it is specific to that feature: it occurs in two consecutive round trips, in
// both of which the control commands behave normally.
func probeNode(ctx context.Context, target goredis.Node, commands []string) (nodeState, error) {
	first, err := probeNodeOnce(ctx, target, commands)
	if err != nil || len(first.inferredFrom) == 0 {
		return first, err
	}
	second, err := probeNodeOnce(ctx, target, commands)
	for feature := range second.inferredFrom {
		if first.inferredFrom[feature] == nil {
			second.Features[feature] = first.Features[feature]
			delete(second.inferredFrom, feature)
		}
	}
	return second, err
}

// pipeline is a list of commands, and their results once it has been sent.
type pipeline struct {
	commands [][]any
	results  []goredis.ProbeResult
}

// addCommand appends a command in the notation of [commandProbe], and returns its index.
func (p *pipeline) addCommand(name, args string) (index int) {
	command := []any{name}
	for arg := range strings.FieldsSeq(strings.ReplaceAll(args, "KEY", probeKey)) {
		command = append(command, arg)
	}
	p.commands = append(p.commands, command)
	return len(p.commands) - 1
}

// send returns an error unless the endpoint replied to every command.
func (p *pipeline) send(ctx context.Context, target goredis.Node, atomic bool) (err error) {
	for range maxSendAttempts {
		p.results = target.Probe(ctx, atomic, p.commands)
		i := slices.IndexFunc(p.results, func(result goredis.ProbeResult) bool {
			return result.Err != nil && (!result.FromServer || redis.IsAuthError(result.Err) || redis.IsMaxClientsError(result.Err))
		})
		if i < 0 {
			return nil
		}
		err = p.results[i].Err
	}
	if goredis.IsConnectionClosed(err) {
		return fmt.Errorf("connection closed during the feature probe; behind a proxy, list the features with versioncheck.WithDeclared: %w", err)
	}
	return err
}

func probeNodeOnce(ctx context.Context, target goredis.Node, commands []string) (nodeState, error) {
	p := pipeline{commands: [][]any{target.Hello}}
	const helloIndex = 0
	serverInfoIndex, memoryInfoIndex, commandInfoIndex := p.addCommand("info", "server"), p.addCommand("info", "memory"), 0
	if len(commands) > 0 {
		commandInfoIndex = p.addCommand("command", "info "+strings.Join(commands, " "))
	}
	// The two indexes of a command are equal if it has no contrastArgs.
	indexes := make(map[string][2]int)
	for _, feature := range sortedFeatures {
		for _, probe := range featureSpecs[feature].probes {
			if feature == Transactions {
				continue
			}
			index := p.addCommand(probe.name, probe.args)
			indexes[probe.name] = [2]int{index, index}
			if probe.contrastArgs != "" {
				indexes[probe.name] = [2]int{index, p.addCommand(probe.name, probe.contrastArgs)}
			}
		}
	}
	// The controls follow the probes, so that they detect a limit that is reached mid-pipeline.
	negativeIndex, positiveIndex := p.addCommand(negativeControl, "KEY f"), p.addCommand(positiveControl, "KEY f")
	// A client that does not expose its servers could route MULTI and EXEC to different ones, so it runs
	// a real transaction afterwards, whose result counts for both commands.
	hidesServers := target.Addr == ""
	if !hidesServers {
		multiIndex, execIndex := p.addCommand("multi", ""), p.addCommand("exec", "")
		indexes["multi"], indexes["exec"] = [2]int{multiIndex, multiIndex}, [2]int{execIndex, execIndex}
	}
	if err := p.send(ctx, target, false); err != nil {
		return nodeState{}, err
	}
	if err := checkControls(p.results[positiveIndex].Err, p.results[negativeIndex].Err); err != nil {
		return nodeState{}, err
	}
	if hidesServers {
		var transaction pipeline
		transaction.addCommand(positiveControl, "KEY f")
		if err := transaction.send(ctx, target, true); err != nil {
			return nodeState{}, err
		}
		index := len(p.results)
		p.results = append(p.results, transaction.results...)
		indexes["multi"], indexes["exec"] = [2]int{index, index}, [2]int{index, index}
	}

	node := nodeState{Node: identifyServer(p.results[helloIndex].Reply, p.results[serverInfoIndex].Reply)}
	node.noEviction, node.evictionPolicy = parseEvictionSettings(p.results[memoryInfoIndex])
	if len(commands) > 0 {
		node.Commands = parseCommandInfo(commands, p.results[commandInfoIndex].Reply, node.Version)
	}
	node.Features, node.inferredFrom = classifyFeatures(func(command string) (err, contrastErr error) {
		return p.results[indexes[command][0]].Err, p.results[indexes[command][1]].Err
	})
	return node, nil
}

// checkControls returns an error if the endpoint fails commands regardless of whether they
// exist, as during a request limit or a backend outage. The probes' errors then prove nothing.
func checkControls(positiveErr, negativeErr error) error {
	switch {
	case positiveErr == nil || errors.Is(positiveErr, rediskit.ErrDenied):
		return nil
	case (isRejectedBeforeParsing(positiveErr) || errors.Is(positiveErr, rediskit.ErrWrongType)) && !isSameError(positiveErr, negativeErr):
		return nil
	}
	return fmt.Errorf("the feature probe is inconclusive, because its control command %s failed: %w", strings.ToUpper(positiveControl), positiveErr)
}

// classifyFeatures returns each feature's status, given the errors of its commands' args and
// contrastArgs. A feature without a conclusive reply is Missing, and has an entry in inferredFrom.
func classifyFeatures(getErrors func(command string) (err, contrastErr error)) (statuses map[Feature]Status, inferredFrom map[Feature]error) {
	statuses, inferredFrom = make(map[Feature]Status), make(map[Feature]error)
	for feature, spec := range featureSpecs {
		status, inconclusiveErr := Available, error(nil)
		for _, probe := range spec.probes {
			err, contrastErr := getErrors(probe.name)
			commandStatus := probe.classifyErrors(err, contrastErr)
			if commandStatus == Unknown {
				inconclusiveErr = err
			}
			status = combineStatuses(status, commandStatus)
		}
		if status == Unknown {
			status, inferredFrom[feature] = Missing, inconclusiveErr
		}
		statuses[feature] = status
	}
	return statuses, inferredFrom
}

var (
	redirectPattern      = regexp.MustCompile(`^(MOVED|ASK) `)
	argumentErrorPattern = regexp.MustCompile(`(?i)invalid|integer|number|numfields|syntax`)
	scriptErrorPattern   = regexp.MustCompile(`(?i)compiling|noscript|syntax|\bsha1?\b`)
	// variableTextPattern matches the parts of an error that differ between replies of one
	// cause: counters, the control commands' names, and echoed arguments.
	variableTextPattern = regexp.MustCompile(`(?is)\d+|` + probeKey + `.*|` + positiveControl + `|` + negativeControl)
)

// classifyErrors returns Available only on evidence that the server has the command.
func (p commandProbe) classifyErrors(err, contrastErr error) Status {
	switch {
	case err == nil:
		return Available
	case errors.Is(err, rediskit.ErrUnsupported):
		return Missing
	case errors.Is(err, rediskit.ErrDenied) && strings.Contains(err.Error(), "'"+p.name+"'"):
		return Denied
	case isRejectedBeforeParsing(err):
		return Available
	case p.contrastArgs != "" && argumentErrorPattern.MatchString(err.Error()) && !isSameError(err, contrastErr):
		return Available
	case strings.HasPrefix(p.name, "eval") && scriptErrorPattern.MatchString(err.Error()):
		return Available
	}
	return Unknown
}

// isRejectedBeforeParsing reports whether err is one that Redis returns after it has found the
// command and before it parses the arguments, such as READONLY, OOM or a key's NOPERM.
func isRejectedBeforeParsing(err error) bool {
	return goredis.IsTransientRejection(err) || goredis.IsOutOfMemory(err) || errors.Is(err, rediskit.ErrDenied) ||
		redirectPattern.MatchString(err.Error())
}

func isSameError(a, b error) bool {
	return a != nil && b != nil && variableTextPattern.ReplaceAllString(a.Error(), "") == variableTextPattern.ReplaceAllString(b.Error(), "")
}

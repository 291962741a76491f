package model

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
)

// The error replies that the proxy injects.
const (
	upstreamFailureReply = "upstream failure"
	timeoutReply         = "ERR Connection timed out"
	loadingReply         = "LOADING Redis is loading the dataset in memory"
)

var faultActions = []respproxy.Action{
	respproxy.ApplyThenFail(upstreamFailureReply),
	respproxy.ApplyThenClose(),
	respproxy.DelayThenFail(timeoutReply),
	respproxy.DelayThenClose(),
	respproxy.CloseConnection(),
	respproxy.Reject(loadingReply),
}

// isInjectedFault reports whether an injected fault can have caused err. Without this check, a
// spurious failure would pass as a call that had no effect.
func isInjectedFault(err error) bool {
	_, isNetwork := errors.AsType[net.Error](err)
	reply, isReply := errors.AsType[redis.Error](err)
	isInjectedReply := isReply && slices.Contains([]string{upstreamFailureReply, timeoutReply, loadingReply}, reply.Error())
	return isNetwork || isInjectedReply || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, rediskit.ErrOutcomeUnknown)
}

// newFaultRule returns a rule that injects a fault into a tenth of the requests with keys. It delays
// some of the others, so that calls queue and are coalesced.
func newFaultRule(seed uint64) respproxy.Rule {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(request respproxy.Request) respproxy.Action {
		if len(request.Keys()) == 0 {
			return respproxy.Forward()
		}
		mu.Lock()
		sample := random.IntN(10 * len(faultActions))
		mu.Unlock()
		if sample < len(faultActions) {
			return faultActions[sample]
		}
		if sample%10 == 0 {
			time.Sleep(time.Millisecond)
		}
		return respproxy.Forward()
	}
}

// withRandomCancellation returns a context that, one time in ten, ends within 2 ms, which is about
// the duration of a call.
func withRandomCancellation(ctx context.Context, gen generator) (context.Context, context.CancelFunc) {
	timeout := time.Duration(gen.sampleInRange(0, 2000)) * time.Microsecond
	switch gen.IntN(20) {
	case 0:
		return context.WithTimeout(ctx, timeout)
	case 1:
		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(timeout, cancel)
		return ctx, cancel
	default:
		return ctx, func() {}
	}
}

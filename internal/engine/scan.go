package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// An HSCAN cursor is valid on one server only, because each process seeds its hash function
// differently, and a migration or a failover can change the server between two pages. No command
// identifies the server under a minimal ACL or behind a proxy, but the iteration order does.
//
// Each round trip therefore reads a sample, the first few fields at the page's cursor, then the
// page, and then the previous page's sample again. If that sample is unchanged, both pages were
// read in the same order. Otherwise the scan restarts at cursor 0.

const (
	scanPageSize = 1000
	// scanSampleSize is the COUNT of a sample. A hash that needs a second page has about
	// scanPageSize fields or more, so samples in two unrelated orders share half of their
	// fields with a probability below 1e-15.
	scanSampleSize  = 32
	maxScanRestarts = 8
)

var errScanUnstable = fmt.Errorf("HSCAN was restarted %d times: the key moved to another server, or most of its fields were replaced, during each attempt", maxScanRestarts)

type scanArgs struct {
	pattern                string
	cursor, previousCursor uint64
	withSamples            bool
}

// scanPage is the result of one round trip. Its slices alternate field names and values.
type scanPage struct {
	pairs      []string
	nextCursor uint64
	// sample was read at cursor before pairs, and previousSample at previousCursor after pairs.
	sample, previousSample []string
}

// MULTI routes a read to the primary. Without it, each page could come from another replica.
var scanAnyNodeOp, scanPrimaryOp = newScanOp(false), newScanOp(true)

func newScanOp(atomic bool) *Op[scanArgs, scanPage] {
	return &Op[scanArgs, scanPage]{
		Kind: Read, Bulk: true, Atomic: atomic, Encode: encodeScanPage, Decode: decodeScanPage,
		parser: func(ctx context.Context, args []any) redis.Cmder { return redis.NewScanCmd(ctx, nil, args...) },
	}
}

func encodeScanPage(r *Request, in Input[scanArgs]) {
	if in.Args.withSamples {
		r.Args("hscan", in.Key, in.Args.cursor, "count", scanSampleSize).Then()
	}
	r.Args("hscan", in.Key, in.Args.cursor, "count", scanPageSize)
	if in.Args.pattern != "*" {
		r.Args("match", in.Args.pattern)
	}
	if in.Args.withSamples {
		r.Then("hscan", in.Key, in.Args.previousCursor, "count", scanSampleSize)
	}
}

func decodeScanPage(reply Reply, in Input[scanArgs]) (page scanPage, err error) {
	decode := func(value any) (pairs []string, nextCursor uint64) {
		cmd, ok := value.(*redis.ScanCmd)
		if !ok {
			err = NewUnexpectedReplyError(value)
			return nil, 0
		}
		return cmd.Val()
	}
	if !in.Args.withSamples {
		page.pairs, page.nextCursor = decode(reply.Value)
		return page, err
	}
	replies, err := AsList(reply.Value, 3)
	if err != nil {
		return page, err
	}
	page.sample, _ = decode(replies[0])
	page.pairs, page.nextCursor = decode(replies[1])
	page.previousSample, _ = decode(replies[2])
	return page, err
}

// isSameSample reports whether two samples have at least half of their fields in common, which
// tolerates concurrent writes. Two empty samples match: a run of empty buckets that long exists
// only on a server where fields were deleted in its own iteration order.
func isSameSample(first, second []string) bool {
	commonCount := 0
	for pair := range slices.Chunk(first, 2) {
		for other := range slices.Chunk(second, 2) {
			if pair[0] == other[0] {
				commonCount++
				break
			}
		}
	}
	return 2*commonCount >= max(len(first), len(second))/2
}

// ScanHash calls visit with each field of key whose name matches the glob pattern, until visit
// returns false. A field that exists throughout the scan is visited exactly once, or ScanHash
// returns an error. No connection is held while visit runs.
func (h *Handle) ScanHash(ctx context.Context, key, pattern string, visit func(field, value string) bool) error {
	op := scanAnyNodeOp
	if h.client.ReadsReplicas {
		op = scanPrimaryOp
	}
	visited := make(map[string]struct{})
	visitPairs := func(pairs []string) bool {
		for ; len(pairs) >= 2; pairs = pairs[2:] {
			if _, isDuplicate := visited[pairs[0]]; isDuplicate {
				continue
			}
			visited[pairs[0]] = struct{}{}
			if !visit(pairs[0], pairs[1]) {
				return false
			}
		}
		return true
	}

	// Most hashes fit in one page, and need no samples. A larger one is read again with them.
	in := Input[scanArgs]{Key: key, Args: scanArgs{pattern: pattern}}
	first, err := op.Do(ctx, h, in)
	if err != nil || !visitPairs(first.pairs) || first.nextCursor == 0 {
		return err
	}
	in.Args.withSamples = true
	var previous scanPage
	for restartCount := 0; restartCount <= maxScanRestarts; {
		page, err := op.Do(ctx, h, in)
		// A page is visited only after its sample has been read again, since visit may delete it.
		if err != nil || !visitPairs(previous.pairs) {
			return err
		}
		switch {
		case in.Args.cursor != 0 && !isSameSample(previous.sample, page.previousSample):
			in.Args.cursor, in.Args.previousCursor, previous = 0, 0, scanPage{}
			restartCount++
		case page.nextCursor == 0:
			visitPairs(page.pairs)
			return nil
		default:
			in.Args.cursor, in.Args.previousCursor, previous = page.nextCursor, in.Args.cursor, page
		}
	}
	return errScanUnstable
}

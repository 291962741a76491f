package packed

import (
	"math"
	"slices"

	"github.com/rediskit/rediskit/internal/engine"
)

// maxCoalescedWords bounds the arguments of coalescedAddOp, which the engine assumes are small.
const maxCoalescedWords = 16

// canCoalesce reports whether c is an add to a field of s that may be summed with concurrent adds.
func (c change) canCoalesce(s *schema) bool {
	// The individual results cannot be derived from a saturated sum.
	if !c.isAdd || !slices.Contains(s.fields, c.field) || c.field.overflow == overflowSaturate || len(s.words) > maxCoalescedWords {
		return false
	}
	// BITFIELD creates the key even on an overflow, so the largest possible sum must succeed on 0.
	const maxCalls = engine.MaxBatchCalls
	sumFitsInt64 := math.MinInt64/maxCalls <= c.operand && c.operand <= math.MaxInt64/maxCalls
	return sumFitsInt64 && c.field.canStore(c.operand*maxCalls)
}

type addArgs struct {
	schema *schema
	field  *field
}

// findWord returns the word that contains a.field, and its index in a.schema.words.
func (a addArgs) findWord() (word bitRange, index int) {
	index = a.schema.wordIndexes[slices.Index(a.schema.fields, a.field)]
	return a.schema.words[index], index
}

// coalescedAddOp adds Amount to one field. It returns the words as they were directly after this
// call's part of the sum.
var coalescedAddOp = &engine.Op[addArgs, updateResult]{
	Coalesce: engine.CoalesceSum, IsRejection: hasOverflow,
	Encode: func(r *engine.Request, in engine.Input[addArgs]) {
		r.Args("bitfield", in.Key)
		newAddChange(in.Args.field, in.Amount).encodeArgs(r)
		r.Args(in.Args.schema.getArgs...)
	},
	SucceedsUncoalesced: func(rejection engine.Reply, in engine.Input[addArgs]) bool {
		words, err := in.Args.schema.appendWordsFromReply(nil, rejection.Value)
		if err != nil {
			return true
		}
		// canCoalesce guarantees that the add succeeds on 0, so there is no error.
		checks, _, _ := computeRangeChecks([]change{newAddChange(in.Args.field, in.Amount)})
		word, index := in.Args.findWord()
		return len(checks) == 0 || checks[0].accepts(in.Args.field.extractFromWord(word, words[index]))
	},
	Decode: func(reply engine.Reply, in engine.Input[addArgs]) (updateResult, error) {
		f := in.Args.field
		if reply.Rejection != "" {
			return rejectOutOfRange(f)
		}
		words, err := in.Args.schema.appendWordsFromReply(nil, reply.Value)
		if err == nil && reply.SuffixSum != 0 {
			word, index := in.Args.findWord()
			words[index] = f.replaceInWord(word, words[index], f.extractFromWord(word, words[index])-reply.SuffixSum)
		}
		return updateResult{words: words}, err
	},
}

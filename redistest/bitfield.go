package redistest

import (
	"errors"
	"math/big"
	"slices"
	"strings"
)

// bitOp is one subcommand of BITFIELD. The implementation works bit by bit with big.Int, so that
// it is independent of package packed, whose tests rely on it.
type bitOp struct {
	subcommand, overflow string
	isSigned             bool
	width, offset        int
	operand              int
}

func parseBitOps(args []string, readOnly bool) (ops []bitOp, err error) {
	for overflow := "WRAP"; len(args) > 0; {
		subcommand := strings.ToUpper(args[0])
		argCount := map[string]int{"OVERFLOW": 2, "GET": 3, "SET": 4, "INCRBY": 4}[subcommand]
		if argCount == 0 || len(args) < argCount {
			return nil, errSyntax
		}
		if subcommand == "OVERFLOW" {
			overflow = strings.ToUpper(args[1])
			if !slices.Contains([]string{"WRAP", "SAT", "FAIL"}, overflow) {
				return nil, errors.New("ERR Invalid OVERFLOW type specified")
			}
		} else {
			op, err := parseBitOp(subcommand, args[1:argCount])
			if err != nil {
				return nil, err
			}
			if readOnly && subcommand != "GET" {
				return nil, errors.New("ERR BITFIELD_RO only supports the GET subcommand")
			}
			op.overflow = overflow
			ops = append(ops, op)
		}
		args = args[argCount:]
	}
	return ops, nil
}

func parseBitOp(subcommand string, args []string) (bitOp, error) {
	op := bitOp{subcommand: subcommand, isSigned: strings.HasPrefix(args[0], "i")}
	if op.isSigned || strings.HasPrefix(args[0], "u") {
		op.width, _ = parseInteger(args[0][1:])
	}
	if op.width < 1 || op.width > 64 || op.width == 64 && !op.isSigned {
		return op, errors.New("ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.") //nolint:revive,staticcheck // Redis's wording.
	}
	text, isIndex := strings.CutPrefix(args[1], "#")
	offset, ok := parseInteger(text)
	op.offset = offset
	if isIndex {
		op.offset = min(offset, 1<<32) * op.width
	}
	if !ok || offset < 0 || op.offset >= 1<<32 {
		return op, errors.New("ERR bit offset is not an integer or out of range")
	}
	if subcommand != "GET" {
		op.operand, ok = parseInteger(args[2])
		if !ok {
			return op, errNotInteger
		}
	}
	return op, nil
}

// newBitFieldHandler implements BITFIELD, or BITFIELD_RO if readOnly is set.
func newBitFieldHandler(readOnly bool) handlerFunc {
	return func(c commandContext, args []string) (any, error) {
		key := args[0]
		ops, err := parseBitOps(args[1:], readOnly)
		if err != nil {
			return nil, err
		}
		reply, err := c.callBackend("GET", key)
		if err != nil {
			return nil, err
		}
		text, _ := reply.(string)
		data, hasWrite, replies := []byte(text), false, make([]any, len(ops))
		for i, op := range ops {
			if op.subcommand != "GET" {
				// As in Redis, a write grows the string even if OVERFLOW FAIL rejects it.
				hasWrite, data = true, append(data, make([]byte, max((op.offset+op.width+7)/8-len(data), 0))...)
			}
			replies[i] = op.applyTo(data)
		}
		if hasWrite {
			_, err = c.callBackend("SETRANGE", key, "0", string(data)) // Unlike SET, it keeps the TTL.
		}
		return replies, err
	}
}

// applyTo runs op on data, and returns its element of the reply.
func (op bitOp) applyTo(data []byte) (reply any) {
	modulus := new(big.Int).Lsh(big.NewInt(1), uint(op.width))
	minValue := new(big.Int)
	if op.isSigned {
		minValue.Neg(minValue.Rsh(modulus, 1))
	}
	maxValue := new(big.Int).Add(minValue, modulus)
	maxValue.Sub(maxValue, big.NewInt(1))
	wrap := func(n *big.Int) { n.Add(n.Mod(n.Sub(n, minValue), modulus), minValue) }

	oldValue := new(big.Int)
	for i := range op.width {
		if bit := op.offset + i; bit/8 < len(data) {
			oldValue.SetBit(oldValue, op.width-1-i, uint(data[bit/8]>>(7-bit%8)&1))
		}
	}
	wrap(oldValue)
	value := big.NewInt(int64(op.operand))
	switch {
	case op.subcommand == "GET":
		return int(oldValue.Int64())
	case op.subcommand == "INCRBY":
		value.Add(value, oldValue)
	case !op.isSigned:
		value.SetUint64(uint64(op.operand)) // Redis reads it as unsigned, and so saturates -1 upward.
	}
	switch underflows, overflows := value.Cmp(minValue) < 0, value.Cmp(maxValue) > 0; {
	case op.overflow == "FAIL" && (underflows || overflows):
		return nil
	case op.overflow == "SAT" && underflows:
		value = minValue
	case op.overflow == "SAT" && overflows:
		value = maxValue
	default:
		wrap(value)
	}
	for i := range op.width {
		bit := op.offset + i
		data[bit/8] = data[bit/8]&^(0x80>>(bit%8)) | byte(value.Bit(op.width-1-i))<<(7-bit%8)
	}
	if op.subcommand == "SET" {
		return int(oldValue.Int64())
	}
	return int(value.Int64())
}

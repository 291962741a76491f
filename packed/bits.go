package packed

import "strconv"

// bitRange is an integer of 1 to 64 bits. Offset 0 is the most significant bit of the first byte.
type bitRange struct {
	offset, width int64
	signed        bool
}

// getEnd returns the offset of the first bit after r.
func (r bitRange) getEnd() int64 { return r.offset + r.width }

func (r bitRange) overlaps(other bitRange) bool {
	return r.offset < other.getEnd() && other.offset < r.getEnd()
}

// formatType returns r's BITFIELD type, such as "u8".
func (r bitRange) formatType() string {
	if r.signed {
		return "i" + strconv.FormatInt(r.width, 10)
	}
	return "u" + strconv.FormatInt(r.width, 10)
}

// unsignedTypeArgs and signedTypeArgs contain each BITFIELD type as a command argument, by width.
var unsignedTypeArgs, signedTypeArgs = func() (unsigned, signed [65]any) {
	for width := range int64(65) {
		unsigned[width], signed[width] = bitRange{width: width}.formatType(), bitRange{width: width, signed: true}.formatType()
	}
	return unsigned, signed
}()

// getTypeArg returns the result of formatType without allocating.
func (r bitRange) getTypeArg() any {
	if r.signed {
		return signedTypeArgs[r.width]
	}
	return unsignedTypeArgs[r.width]
}

func (r bitRange) getLimits() (minValue, maxValue int64) {
	if r.signed {
		minValue = -1 << (r.width - 1)
		return minValue, ^minValue
	}
	return 0, ^(-1 << r.width)
}

func (r bitRange) canStore(value int64) bool {
	minValue, maxValue := r.getLimits()
	return minValue <= value && value <= maxValue
}

// extractFromWord returns r's value, given the value of word, which contains r.
func (r bitRange) extractFromWord(word bitRange, wordValue int64) int64 {
	leftAligned := wordValue << (64 - word.width + r.offset - word.offset)
	if r.signed {
		return leftAligned >> (64 - r.width)
	}
	return int64(uint64(leftAligned) >> (64 - r.width))
}

// replaceInWord returns wordValue with r's bits set to value. word contains r.
func (r bitRange) replaceInWord(word bitRange, wordValue, value int64) int64 {
	shift := word.getEnd() - r.getEnd()
	mask := ^(int64(-1) << r.width) << shift
	return wordValue&^mask | value<<shift&mask
}

// readValue returns r's value from data, which starts at byte firstByte of the record. As in
// Redis, bits beyond the end of data are 0.
func (r bitRange) readValue(data string, firstByte int64) int64 {
	start, shift := r.offset/8-firstByte, r.offset%8
	getByte := func(i int64) uint64 {
		if i < int64(len(data)) {
			return uint64(data[i])
		}
		return 0
	}
	var leftAligned uint64
	for i := range int64(8) {
		leftAligned = leftAligned<<8 | getByte(start+i)
	}
	leftAligned = leftAligned<<shift | getByte(start+8)>>(8-shift)
	return r.extractFromWord(bitRange{offset: r.offset, width: 64}, int64(leftAligned))
}

// writeValue sets r's bits in data to value, and preserves all other bits.
func (r bitRange) writeValue(data []byte, value int64) {
	for end := r.getEnd(); end > r.offset; {
		shift := -end & 7 // the bits of this byte that follow r
		bitCount := min(8-shift, end-r.offset)
		mask, index := byte(int64(1)<<bitCount-1)<<shift, (end-1)/8
		data[index] = data[index]&^mask | byte(value)<<shift&mask
		value >>= bitCount
		end -= bitCount
	}
}

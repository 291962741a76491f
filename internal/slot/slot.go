// Package slot computes where Redis Cluster and go-redis's Ring store a key.
package slot

import (
	"strconv"
	"strings"
)

const slotCount = 16384

var crcTable = func() (table [256]uint16) {
	const xmodem = 0x1021
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*xmodem
		}
		table[i] = crc
	}
	return table
}()

func crc16[T string | []byte](crc uint16, data T) uint16 {
	for i := range len(data) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^data[i]]
	}
	return crc
}

// Tag returns the part of key that is hashed: its hash tag, or else all of it.
func Tag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}

// Of returns key's Cluster slot.
func Of(key string) int {
	return int(crc16(0, Tag(key)) % slotCount)
}

// ColocatedKey returns a key that starts with key, contains suffix and is in
// key's slot. The suffix must contain no braces.
func ColocatedKey(key, suffix string) string {
	// This is on the path of every Cart.Add, and strings.ContainsAny is slower than two searches.
	if key != "" && strings.IndexByte(key, '{') < 0 && strings.IndexByte(key, '}') < 0 {
		return key + "{" + key + "}" + suffix
	}
	if Tag(key) != key {
		return key + suffix
	}
	// key cannot be a hash tag, so search for a final segment that gives the same slot.
	prefix := key + suffix + ":"
	prefixCRC, targetSlot := crc16(0, prefix), uint16(Of(key))
	var segment []byte
	for n := uint64(0); ; n++ {
		segment = strconv.AppendUint(segment[:0], n, 36)
		if crc16(prefixCRC, segment)%slotCount == targetSlot {
			return prefix + string(segment)
		}
	}
}

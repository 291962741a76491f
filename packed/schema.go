package packed

import (
	"cmp"
	"slices"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// schema is a set of fields and the precomputed arguments that read and initialize them.
type schema struct {
	fields       []*field // those with a value, sorted by offset
	versionField *field   // nil for an unversioned layout
	// words are ranges of up to 64 bits that together cover fields and versionField. One BITFIELD
	// GET per word costs the server much less than one per field.
	words            []bitRange
	wordIndexes      []int // wordIndexes[i] is the index of the word that contains fields[i].
	versionWordIndex int
	// firstByte is the offset of the bytes that update.lua returns and a receipt stores. For an
	// Array it is the element's first byte. For a Layout it is 0, so that a receipt remains
	// decodable after a field is added at a lower offset.
	firstByte int64
	// getArgs are the BITFIELD operations that read words.
	getArgs []any
	// defaultArgs is the defaults parameter of update.lua. It includes both version numbers.
	defaultArgs []any
}

// newSchema returns the schema of the given fields. It ignores duplicates, nil and retired bits.
func newSchema(fields []*field) *schema {
	fields = slices.DeleteFunc(slices.Clone(fields), func(f *field) bool { return f == nil || f.retired })
	slices.SortFunc(fields, compareOffsets)
	s := new(schema)
	for _, f := range slices.Compact(fields) {
		last := len(s.words) - 1
		if last < 0 || f.getEnd()-s.words[last].offset > 64 {
			s.words = append(s.words, bitRange{offset: f.offset, signed: true})
			last++
		}
		s.words[last].width = f.getEnd() - s.words[last].offset
		if f.version != nil {
			s.versionField, s.versionWordIndex = f, last
		} else {
			s.fields, s.wordIndexes = append(s.fields, f), append(s.wordIndexes, last)
		}
	}
	for _, word := range s.words {
		s.getArgs = append(s.getArgs, "get", word.getTypeArg(), word.offset)
	}
	if s.versionField != nil {
		major, minor := s.versionField.splitVersionBits()
		current := s.getVersion()
		s.defaultArgs = append(s.defaultArgs,
			0, major.getTypeArg(), major.offset, current.major,
			current.minor, minor.getTypeArg(), minor.offset, current.minor)
	}
	for _, f := range s.fields {
		if f.defaultValue != 0 || f.since.minor > 0 {
			s.defaultArgs = append(s.defaultArgs, f.since.minor, f.getTypeArg(), f.offset, f.defaultValue)
		}
	}
	return s
}

func compareOffsets(a, b *field) int { return cmp.Compare(a.offset, b.offset) }

// getVersion returns the declared version, which is 0.0 for an unversioned layout.
func (s *schema) getVersion() version {
	if s.versionField == nil {
		return version{}
	}
	return *s.versionField.version
}

// getEndByte returns the offset of the first byte after the schema's last bit.
func (s *schema) getEndByte() int64 { return (s.words[len(s.words)-1].getEnd() + 7) / 8 }

// appendWordsFromBytes appends the value of each word to dst. data starts at s.firstByte.
func (s *schema) appendWordsFromBytes(dst []int64, data string) []int64 {
	for _, word := range s.words {
		dst = append(dst, word.readValue(data, s.firstByte))
	}
	return dst
}

// appendWordsFromReply appends the value of each word to dst, from the reply to a BITFIELD
// command that ends with s.getArgs.
func (s *schema) appendWordsFromReply(dst []int64, reply any) ([]int64, error) {
	items, _ := reply.([]any)
	if len(items) < len(s.words) {
		return nil, engine.NewUnexpectedReplyError(reply)
	}
	for _, item := range items[len(items)-len(s.words):] {
		word, ok := item.(int64)
		if !ok {
			return nil, engine.NewUnexpectedReplyError(item)
		}
		dst = append(dst, word)
	}
	return dst, nil
}

// absentMinorVersion is lower than the since of every field, so an absent record has all defaults.
const absentMinorVersion = -1

// decodeMinorVersion returns the minor version in words, which is nil for an absent record. It
// returns ErrCorrupt if the major version is not the declared one.
func (s *schema) decodeMinorVersion(words []int64) (int64, error) {
	if words == nil {
		return absentMinorVersion, nil
	}
	if s.versionField == nil {
		return 0, nil
	}
	major, minor := s.versionField.splitVersionBits()
	word, wordValue := s.words[s.versionWordIndex], words[s.versionWordIndex]
	if major.extractFromWord(word, wordValue) != s.getVersion().major {
		return 0, s.newVersionError()
	}
	return minor.extractFromWord(word, wordValue), nil
}

func (s *schema) newVersionError() error {
	return fail.With(rediskit.ErrCorrupt, "the record's major version differs from the layout's (%d)", s.getVersion().major)
}

// decodeValue returns the value of s.fields[index] in a record with the given minor version.
func (s *schema) decodeValue(index int, words []int64, minorVersion int64) int64 {
	f, wordIndex := s.fields[index], s.wordIndexes[index]
	if f.since.minor > minorVersion {
		return f.defaultValue
	}
	return f.extractFromWord(s.words[wordIndex], words[wordIndex])
}

// encodeValues returns the first getEndByte bytes of the record stored, with s.fields[i] set to
// values[i]. It preserves undeclared bits and a newer minor version. stored is empty for a new
// record, and must otherwise have the declared major version.
func (s *schema) encodeValues(stored string, values []int64) []byte {
	data := make([]byte, s.getEndByte())
	copy(data, stored)
	for i, f := range s.fields {
		f.writeValue(data, values[i])
	}
	if s.versionField != nil {
		major, minor := s.versionField.splitVersionBits()
		major.writeValue(data, s.getVersion().major)
		minor.writeValue(data, max(s.getVersion().minor, minor.readValue(stored, 0)))
	}
	return data
}

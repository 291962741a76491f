package packed

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// overflowMode is an argument of BITFIELD's OVERFLOW.
type overflowMode string

const (
	overflowFail     overflowMode = "fail"
	overflowSaturate overflowMode = "sat"
	overflowWrap     overflowMode = "wrap"
)

var overflowModeByOption = map[string]overflowMode{
	"fail": overflowFail, "sat": overflowSaturate, "saturate": overflowSaturate, "wrap": overflowWrap,
}

type version struct{ major, minor int64 }

func (v version) String() string { return fmt.Sprintf("%d.%d", v.major, v.minor) }

// field is a parsed tag.
type field struct {
	name        string
	structIndex int
	bitRange
	overflow     overflowMode
	defaultValue int64
	since        version
	retired      bool
	version      *version // nil except on the version field
}

// hasValue reports whether f stores the value of a Go field.
func (f *field) hasValue() bool { return !f.retired && f.version == nil }

var (
	typeAndOffsetPattern = regexp.MustCompile(`^(?:([iu])\s*(\d{1,9})|bool)\s*(?:(@\s*#|@|#)\s*(\d{1,18}))?$`)
	versionPattern       = regexp.MustCompile(`^v?(\d{1,5})(?:\.(\d{1,5}))?$`)
)

// parseTag parses a tag. A tag without an offset gets defaultOffset.
func parseTag(tag string, defaultOffset int64) (field, error) {
	parts := strings.Split(strings.ToLower(tag), ",")
	bits, err := parseBitRange(strings.TrimSpace(parts[0]), defaultOffset)
	if err != nil {
		return field{}, err
	}
	f, seen := field{bitRange: bits, overflow: overflowFail}, map[string]bool{}
	for _, option := range parts[1:] {
		name, value, _ := strings.Cut(option, "=")
		kind, err := f.setOption(strings.TrimSpace(name), strings.TrimSpace(value))
		if err != nil {
			return field{}, err
		}
		if seen[kind] && kind != "" {
			return field{}, fmt.Errorf("tag %.40q sets %s twice", tag, kind)
		}
		seen[kind] = true
	}
	if !f.hasValue() && (seen["default"] || seen["since"] || seen["overflow"]) {
		return field{}, errors.New("retired and version= cannot be combined with default=, since= or an overflow mode")
	}
	return f, nil
}

func parseBitRange(text string, defaultOffset int64) (bitRange, error) {
	match := typeAndOffsetPattern.FindStringSubmatch(text)
	if match == nil {
		return bitRange{}, fmt.Errorf("%.40q is not a type and offset such as u8, i5@3, u8#2 or bool", text)
	}
	sign, width, offsetKind, offset := match[1], match[2], match[3], match[4]
	r := bitRange{offset: defaultOffset, width: 1, signed: sign == "i"}
	if sign != "" {
		r.width, _ = strconv.ParseInt(width, 10, 64) // The pattern limits width and offset to int64.
	}
	if r.width < 1 || r.width > 64 || r.width == 64 && !r.signed {
		return bitRange{}, fmt.Errorf("type %s does not exist: Redis has i1 to i64 and u1 to u63", r.formatType())
	}
	if offsetKind != "" {
		r.offset, _ = strconv.ParseInt(offset, 10, 64)
		if offsetKind != "@" {
			r.offset = min(r.offset, MaxBits) * r.width // min prevents overflow.
		}
	}
	if r.getEnd() > MaxBits {
		return bitRange{}, fmt.Errorf("%.40q exceeds MaxBits (%d)", text, MaxBits)
	}
	return r, nil
}

// setOption applies one option of a tag, and returns its kind. A tag has at most one of each kind.
func (f *field) setOption(name, value string) (kind string, err error) {
	switch {
	case name == "" && value == "":
	case overflowModeByOption[name] != "" && value == "":
		f.overflow = overflowModeByOption[name]
		return "overflow", nil
	case name == "retired" && value == "":
		f.retired = true
	case name == "default":
		if f.width == 1 && (value == "true" || value == "false") {
			value = map[string]string{"true": "1", "false": "0"}[value]
		}
		f.defaultValue, err = strconv.ParseInt(value, 10, 64)
		if err != nil || !f.canStore(f.defaultValue) {
			err = fmt.Errorf("default %.40q is not a value of %s", value, f.formatType())
		}
	case name == "since":
		f.since, err = parseVersion(value)
	case name == "version":
		f.version = new(version)
		*f.version, err = parseVersion(value)
		major, minor := f.splitVersionBits()
		if err == nil && (f.signed || f.width%2 != 0 || f.width > 32 || !major.canStore(f.version.major) || !minor.canStore(f.version.minor)) {
			err = fmt.Errorf("version %v does not fit %s: it needs an unsigned type of even width, up to u32, half for each number", f.version, f.formatType())
		}
	default:
		err = fmt.Errorf("%.40q is not an option: use default=, saturate, wrap, retired, version= or since=", name)
	}
	return name, err
}

func parseVersion(text string) (v version, err error) {
	match := versionPattern.FindStringSubmatch(text)
	if match == nil {
		return v, fmt.Errorf("%.40q is not a version such as 1.2", text)
	}
	v.major, _ = strconv.ParseInt(match[1], 10, 64)
	v.minor, _ = strconv.ParseInt(match[2], 10, 64) // An omitted minor version is 0.
	return v, nil
}

// splitVersionBits returns the bits of the major and the minor version in the version field f.
func (f *field) splitVersionBits() (major, minor bitRange) {
	width := f.width / 2
	return bitRange{offset: f.offset, width: width}, bitRange{offset: f.offset + width, width: width}
}

// formatTag returns f's canonical tag, which parseTag accepts.
func (f *field) formatTag() string {
	tag := fmt.Sprintf("%s@%d", f.formatType(), f.offset)
	addOptionIf := func(isSet bool, format string, args ...any) {
		if isSet {
			tag += "," + fmt.Sprintf(format, args...)
		}
	}
	addOptionIf(f.defaultValue != 0, "default=%d", f.defaultValue)
	addOptionIf(f.overflow == overflowSaturate, "saturate")
	addOptionIf(f.overflow == overflowWrap, "wrap")
	addOptionIf(f.since != version{}, "since=%v", f.since)
	addOptionIf(f.retired, "retired")
	addOptionIf(f.version != nil, "version=%v", f.version)
	return tag
}

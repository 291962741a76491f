package versioncheck

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"

	"github.com/rediskit/rediskit/internal/fail"
)

// Version is a server version. The zero value means unknown.
type Version struct{ Major, Minor, Patch int }

// versionPattern accepts a numeric suffix only after the patch number, because "7-4" is ambiguous.
var versionPattern = regexp.MustCompile(`^\s*[vV]?(\d{1,9})(?:\.(\d{1,9})(?:\.(\d{1,9})(?:[-+.]\d.*)?)?)?(?:\.[xX]|\+|[-+_~ ]?[a-zA-Z(].*)?\s*$`)

// ParseVersion parses forms such as "8", "v7.4" and "7.4.0-rc1". An omitted number is 0, and a
// suffix is ignored. It returns ErrInvalid for any other text.
func ParseVersion(text string) (Version, error) {
	version, err := parseVersion(text)
	return version, fail.Op("versioncheck.ParseVersion", "", "", err)
}

func parseVersion(text string) (Version, error) {
	match := versionPattern.FindStringSubmatch(text)
	if match == nil {
		return Version{}, fail.Invalid("version must have a form such as 7.4 or 8.0.2, got %.40q", text)
	}
	var numbers [3]int
	for i := range numbers {
		numbers[i], _ = strconv.Atoi(match[i+1]) // An omitted number is 0.
	}
	return Version{numbers[0], numbers[1], numbers[2]}, nil
}

// Compare returns -1, 0 or +1 if v is less than, equal to or greater than other.
func (v Version) Compare(other Version) int {
	return cmp.Or(cmp.Compare(v.Major, other.Major), cmp.Compare(v.Minor, other.Minor), cmp.Compare(v.Patch, other.Patch))
}

// String returns "major.minor.patch", such as "7.4.0".
func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// MarshalText returns the result of String, and a nil error.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText sets v to the result of [ParseVersion], and returns its error.
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v, err = ParseVersion(string(text))
	return err
}

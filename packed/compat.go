package packed

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/rediskit/rediskit/internal/fail"
)

// String returns the layout as a table, sorted by offset. Commit it, and pass it to
// [Layout.CheckCompatible] in a test.
func (l *Layout[T]) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "bits\tfield\ttag") // strings.Builder returns no errors.
	for _, f := range l.declared {
		_, _ = fmt.Fprintf(table, "%d-%d\t%s\t%s\n", f.offset, f.getEnd()-1, f.name, f.formatTag())
	}
	_ = table.Flush()
	return text.String()
}

// CheckCompatible returns nil if every existing record decodes to the same values under l as
// under the layout whose table is previous, with each new field at its default. Otherwise it
// returns ErrInvalid and lists each of these changes:
//
//   - A field has another offset, width, sign or since=, or has a since= and another default.
//   - A field was removed without retiring its bits.
//   - A new field overlaps used or retired bits, or has a default that existing records lack.
//   - The major version changed, or the minor version decreased.
//
// It also returns ErrInvalid for a table that does not parse.
func (l *Layout[T]) CheckCompatible(previous string) error {
	previousFields, err := parseTable(previous)
	if err == nil {
		if problems := listIncompatibilities(previousFields, l.declared); len(problems) > 0 {
			err = fail.Invalid("the layout is incompatible:\n%s", strings.Join(problems, "\n"))
		}
	}
	return fail.Op("packed.CheckCompatible", "", "", err)
}

func parseTable(text string) (fields []*field, err error) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		cells := strings.Fields(line)
		if len(cells) == 0 || strings.EqualFold(cells[0], "bits") {
			continue
		}
		f, err := parseTag(strings.Join(cells[min(2, len(cells)):], " "), 0)
		if err != nil {
			return nil, fail.Invalid("row %.60q of previous: %v", strings.TrimSpace(line), err)
		}
		f.name = cells[1]
		fields = append(fields, &f)
	}
	if len(fields) == 0 {
		return nil, fail.Invalid("previous has no rows")
	}
	return fields, nil
}

func listIncompatibilities(previous, current []*field) (problems []string) {
	addProblem := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	previousVersion, currentVersion := newSchema(previous).getVersion(), newSchema(current).getVersion()
	if currentVersion.major != previousVersion.major || currentVersion.minor < previousVersion.minor {
		addProblem("the version changed from %v to %v", previousVersion, currentVersion)
	}
	for _, old := range previous {
		switch f := findMatchingField(old, current); {
		case f == nil && !isRetired(old.bitRange, current):
			addProblem("%s (%s) was removed, and its bits are not retired", old.name, old.formatTag())
		case f == nil:
		case f.bitRange != old.bitRange || f.since.minor != old.since.minor:
			addProblem("%s changed from %s to %s", old.name, old.formatTag(), f.formatTag())
		case f.since.minor > 0 && f.defaultValue != old.defaultValue:
			// Without a since, every record stores the field, and the default affects only absent keys.
			addProblem("%s changed its default from %d to %d, which changes every record older than %v", f.name, old.defaultValue, f.defaultValue, f.since)
		}
	}
	for _, f := range current {
		if f.retired || findMatchingField(f, previous) != nil {
			continue
		}
		if i := slices.IndexFunc(previous, func(old *field) bool { return old.overlaps(f.bitRange) }); i >= 0 {
			addProblem("%s (%s) reuses bits of %s (%s)", f.name, f.formatTag(), previous[i].name, previous[i].formatTag())
		} else if f.defaultValue != 0 && f.since.minor <= previousVersion.minor {
			addProblem("%s would decode as 0, not its default, in existing records: give it a since= later than %v", f.name, previousVersion)
		}
	}
	return problems
}

// findMatchingField returns the candidate with f's name, or nil. Retired bits match nothing.
func findMatchingField(f *field, candidates []*field) *field {
	for _, candidate := range candidates {
		if !f.retired && !candidate.retired && candidate.name == f.name {
			return candidate
		}
	}
	return nil
}

// isRetired reports whether the retired ranges among fields, which is sorted, cover all of bits.
func isRetired(bits bitRange, fields []*field) bool {
	coveredEnd := bits.offset
	for _, f := range fields {
		if f.retired && f.offset <= coveredEnd {
			coveredEnd = max(coveredEnd, f.getEnd())
		}
	}
	return coveredEnd >= bits.getEnd()
}

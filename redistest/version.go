package redistest

import (
	"cmp"
	"slices"
)

// Version is a server release that [Server.PoseAs] can emulate. The zero value is Redis80.
type Version struct {
	number   string
	isValkey bool
}

// The releases that [Server.PoseAs] can emulate.
var (
	Redis88  = Version{number: "8.8.0"}                 // adds MSETEX and DELEX
	Redis80  = Version{}                                // the default
	Redis74  = Version{number: "7.4.0"}                 // no HGETEX, HSETEX or HGETDEL
	Redis72  = Version{number: "7.2.0"}                 // no field TTL commands
	Valkey90 = Version{number: "9.0.3", isValkey: true} // adds DELIFEQ; no HGETDEL
)

// String returns the release's version number, such as "7.4.0".
func (v Version) String() string { return cmp.Or(v.number, "8.0.0") }

var versionsWithFieldTTL = []Version{Redis74, Redis80, Redis88, Valkey90}

// versionsByCommand lists the versions that have a command. All versions have any other command.
var versionsByCommand = map[string][]Version{
	"HEXPIRE":      versionsWithFieldTTL,
	"HPEXPIRE":     versionsWithFieldTTL,
	"HEXPIREAT":    versionsWithFieldTTL,
	"HPEXPIREAT":   versionsWithFieldTTL,
	"HTTL":         versionsWithFieldTTL,
	"HPTTL":        versionsWithFieldTTL,
	"HEXPIRETIME":  versionsWithFieldTTL,
	"HPEXPIRETIME": versionsWithFieldTTL,
	"HPERSIST":     versionsWithFieldTTL,
	"HGETEX":       {Redis80, Redis88, Valkey90},
	"HSETEX":       {Redis80, Redis88, Valkey90},
	"HGETDEL":      {Redis80, Redis88},
	"DELEX":        {Redis88},
	"MSETEX":       {Redis88},
	"XACKDEL":      {Redis88},
	"DELIFEQ":      {Valkey90},
}

// hasCommand reports whether the emulated version has the command with this upper-case name.
func (s *Server) hasCommand(name string) bool {
	versions, isVersioned := versionsByCommand[name]
	return s.dispatcher.IsRegisteredCommand(name) && (!isVersioned || slices.Contains(versions, s.version))
}

// Package packed stores small integers as bit fields of one Redis string, with a layout
// declared by struct tags. It requires Redis 6.2 or later.
//
//	type Stats struct {
//		Level uint8 `packed:"u3@0"`
//		Delta int8  `packed:"i5@3"`
//		Score uint8 `packed:"u8,default=10,saturate"`
//	}
//
// A tag is a type (i1 to i64, u1 to u63, or bool), an optional offset, and comma-separated
// options. Letter case, and spaces around these parts, are ignored.
//
//	u8@16        at bit offset 16
//	u8#2         at 2 times the width, which is also bit offset 16
//	u8           directly after the previous field
//	-            not stored
//	default=N    the value in an absent record, or in one older than since=
//	saturate     an Add that overflows stores the minimum or maximum instead of failing
//	wrap         an Add that overflows wraps around
//	retired      on a field named _: bits that must not be reused
//	version=1.2  on a field named _: the bits that store the layout's version
//	since=1.2    the version that added the field
//
// Every call that reaches Redis can also return the errors of package rediskit, ErrWrongType
// for a key that is not a string, and ErrCorrupt for a record with another major version.
package packed

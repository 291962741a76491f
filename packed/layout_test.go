package packed

import (
	"reflect"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func TestParseTag_IgnoresCaseAndSpacing(t *testing.T) {
	for tag, expected := range map[string]string{
		"u8": "u8@5", " U8 @ 16 ": "u8@16", "u8#2": "u8@16", "U 8 @ # 2": "u8@16", "Bool@3, Default = TRUE": "u1@3,default=1",
		"i5,SATURATE,": "i5@5,saturate", "u8, version = V1": "u8@5,version=1.0", "u08,default=+7": "u8@5,default=7",
	} {
		f, err := parseTag(tag, 5)
		assert.NoError(t, err)
		assert.Equal(t, f.formatTag(), expected)
	}
}

func TestNewLayout_ErrorNamesInvalidField(t *testing.T) {
	for _, test := range []struct {
		goType        any
		tag, expected string
	}{
		{uint8(0), `packed:"u8@7"`, "overlaps First"},
		{uint64(0), `packed:"u64"`, "u1 to u63"},
		{int64(0), `packed:"i0"`, "does not exist"},
		{int8(0), `packed:"u8"`, "cannot represent"},
		{uint8(0), `packed:"i2"`, "cannot represent"},
		{false, `packed:"u2"`, "cannot represent"},
		{"", `packed:"u8"`, "cannot represent"},
		{0, ``, "needs a tag"},
		{0, `packed: "u8"`, "needs a tag"},
		{0, `packed:"u1 6"`, "not a type"},
		{0, `packed:"u8@-1"`, "not a type"},
		{0, `packed:"u8@1048569"`, "exceeds MaxBits"},
		{0, `packed:"u8#999999999999999999"`, "exceeds MaxBits"},
		{0, `packed:"u8,default=256"`, "not a value of u8"},
		{0, `packed:"u8,sat,wrap"`, "twice"},
		{0, `packed:"u8,clamp"`, "not an option"},
		{0, `packed:"u8,since=1.1"`, "needs a version field"},
		{0, `packed:"u8,retired"`, "named _"},
		{0, `packed:"u4,version=4"`, "half for each"},
	} {
		_, failedField, err := parseStruct(reflect.StructOf([]reflect.StructField{
			{Name: "First", Type: reflect.TypeFor[int](), Tag: `packed:"u8"`},
			{Name: "Second", Type: reflect.TypeOf(test.goType), Tag: reflect.StructTag(test.tag)},
		}))
		assert.True(t, failedField == "Second" && err != nil && strings.Contains(err.Error(), test.expected), "%s: %s: %v", test.tag, failedField, err)
	}
	assert.ErrorIs(t, assert.GetError(NewLayout[int]()), rediskit.ErrInvalid)
	assert.ErrorIs(t, assert.GetError(NewLayout[struct{}]()), rediskit.ErrInvalid)
}

type sample struct {
	Level uint8  `packed:"u3"`
	Delta int8   `packed:"i5"`
	Score uint   `packed:"u8"`
	Note  string `packed:"-"`
	cache string //nolint:unused // Unexported fields need no tag.
}

func TestLayout_EncodeAndDecode(t *testing.T) {
	layout := assert.Must(NewLayout[sample]())
	assert.Equal(t, assert.Must(layout.Encode(sample{Level: 5, Delta: -7, Score: 200})), []byte{0xb9, 0xc8})
	assert.ErrorIs(t, assert.GetError(layout.Encode(sample{Delta: 16})), rediskit.ErrOutOfRange)
	for data, expected := range map[string]sample{"\xb9\xc8\xff": {Level: 5, Delta: -7, Score: 200}, "\xb9": {Level: 5, Delta: -7}, "": {}} {
		assert.True(t, assert.Must(layout.Decode([]byte(data))) == expected, "%q does not decode to %v", data, expected)
	}
}

func TestConstructors_RejectInvalidArguments(t *testing.T) {
	layout, rdb := assert.Must(NewLayout[sample]()), redis.NewClient(&redis.Options{})
	defer rdb.Close()
	for _, err := range []error{
		assert.GetError(NewField[uint8](layout, "level")), assert.GetError(NewField[int8](layout, "Level")), assert.GetError(NewFlag(layout, "Level")),
		assert.GetError(NewField[uint8, sample](nil, "Level")), assert.GetError(New[sample](rdb, nil)), assert.GetError(New(nil, layout)), assert.GetError(New(rdb, layout, WithTTL(0))),
		assert.GetError(NewArray[uint8](rdb, "u9", 1)), assert.GetError(NewArray[uint8](rdb, "u8@8", 1)), assert.GetError(NewArray[uint8](rdb, "u8,default=1", 1)),
		assert.GetError(NewArray[uint8](rdb, "u8", 0)), assert.GetError(NewArray[uint8](rdb, "u8", 1<<29+1)),
	} {
		assert.ErrorIs(t, err, rediskit.ErrInvalid)
	}
}

func TestLayout_CheckCompatible_ReportsEachChange(t *testing.T) {
	type current struct {
		_     struct{} `packed:"u8,version=1.2"`
		Level uint8    `packed:"u4"`
		_     struct{} `packed:"u4,retired"`
		Mana  uint8    `packed:"u8,default=5,since=1.2"`
	}
	layout := assert.Must(NewLayout[current]())
	const table = "bits   field  tag\n0-7    _      u8@0,version=1.2\n8-11   Level  u4@8\n12-15  _      u4@12,retired\n16-23  Mana   u8@16,default=5,since=1.2\n"
	assert.Equal(t, layout.String(), table)
	const versionRow, levelRow = "0-7 _ u8@0,version=1.1\n", "8-11 Level u4@8\n"
	for previous, expected := range map[string]string{
		"\ufeff" + strings.ReplaceAll(table, "\n", "\r\n\r\n"):   "",
		versionRow + levelRow + "12-14 Old u3@12":                "",
		versionRow + "9-12 Level u4@9":                           "Level changed",
		versionRow + "8-10 Level u3@8":                           "Level changed",
		versionRow + "8-11 Level i4@8":                           "Level changed",
		versionRow + levelRow + "23-24 _ u2@23,retired":          "reuses bits of _",
		versionRow + levelRow + "30-31 Old u2@30":                "not retired",
		versionRow + "8-11 Rank u4@8":                            "reuses bits of Rank",
		"0-7 _ u8@0,version=1.2\n" + levelRow:                    "not its default",
		"0-7 _ u8@0,version=2.0\n" + levelRow:                    "version changed from",
		levelRow:                                                 "version changed from",
		"":                                                       "no rows",
		strings.Replace(table, "default=5", "default=50", 1):     "Mana changed its default from 50 to 5",
		strings.Replace(table, "default=5,", "", 1):              "Mana changed its default from 0 to 5",
		strings.Replace(table, "since=1.2", "since=1.1", 1):      "Mana changed from",
		strings.Replace(table, "u4@8", "u4@8,default=7,wrap", 1): "",
		"Level": "row",
	} {
		err := layout.CheckCompatible(previous)
		assert.True(t, expected == "" && err == nil || expected != "" && err != nil && strings.Contains(err.Error(), expected), "%q: actual %v, expected %q", previous, err, expected)
	}
}

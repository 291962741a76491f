package suite

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"os"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// fixture is the data that some calls stored on a server, and their results.
type fixture struct {
	MadeBy  string
	Stored  []storedKey
	Results []json.RawMessage
}

type storedKey struct {
	Key string
	// OwnerKey is the user's key if Key is an auxiliary key, such as a receipt.
	OwnerKey *string `json:"Beside"`
	// Type is "string", with a Value, or "hash", with Fields.
	Type           string
	Value          storedBytes
	Fields         map[string]storedBytes
	TTLMillis      int64
	FieldTTLMillis map[string]int64
}

// storedBytes is encoded as a JSON string, or as {"hex": "..."} if it is not text.
type storedBytes string

// UnmarshalJSON implements json.Unmarshaler.
func (c *storedBytes) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(c))
	}
	var binary struct{ Hex string }
	if err := decodeStrictly(data, &binary); err != nil {
		return err
	}
	decoded, err := hex.DecodeString(binary.Hex)
	*c = storedBytes(decoded)
	return err
}

func decodeStrictly[T any](data []byte, target *T) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(target)
}

// LoadFixture writes the keys of a fixture in the package's testdata/<file>.json.
// Such a file contains what a release stored on Redis 8.8, so it must never change.
//
// A receipt's key is derived from the user's key, so fixture keys cannot be random. Each fixture
// therefore has unique keys, belongs to one test, and needs a server on which that test has not
// run before. If one of the keys exists, LoadFixture fails the test without changing it.
func (e *Env) LoadFixture(file, name string) {
	e.Helper()
	for _, stored := range e.readFixture(file, name).Stored {
		e.restoreKey(stored)
	}
}

// ForEachFixtureResult loads a fixture as [Env.LoadFixture] does, and calls check with
// each result that was recorded with it. It fails the test if there is none.
func ForEachFixtureResult[Result any](e *Env, file, name string, check func(Result)) {
	e.Helper()
	e.LoadFixture(file, name)
	results := e.readFixture(file, name).Results
	assert.True(e, len(results) > 0, "the fixture %q has no results", name)
	for _, text := range results {
		var result Result
		assert.NoError(e, decodeStrictly(text, &result))
		check(result)
		if e.Failed() {
			e.Fatalf("the fixture %q failed at %s", name, text)
		}
	}
}

func (e *Env) readFixture(file, name string) fixture {
	e.Helper()
	path := "testdata/" + file + ".json"
	var fixtures map[string]fixture
	assert.NoError(e, decodeStrictly(assert.Must(os.ReadFile(path)), &fixtures)) //nolint:gosec // The path is a constant of the calling test.
	if len(fixtures[name].Stored) == 0 {
		e.Fatalf("%s has no fixture %q", path, name)
	}
	return fixtures[name]
}

func (e *Env) restoreKey(stored storedKey) {
	e.Helper()
	// The library writes an auxiliary key from a script that is routed by OwnerKey. On a Ring, that
	// can be a different shard from the one that the auxiliary key hashes to.
	keys := []string{stored.Key}
	if stored.OwnerKey != nil {
		keys = []string{*stored.OwnerKey, stored.Key}
	}
	runCommand := func(command string, args ...any) any {
		const script = "return redis.call(ARGV[1], KEYS[#KEYS], unpack(ARGV, 2))"
		return assert.Must(e.Redis.Eval(e.Ctx, script, keys, append([]any{command}, args...)...).Result())
	}

	if runCommand("exists") != int64(0) {
		e.Fatalf("%q exists; a fixture needs a server that has never stored it", stored.Key)
	}
	if stored.Type == "string" {
		runCommand("set", string(stored.Value))
	}
	for field, value := range stored.Fields {
		runCommand("hset", field, string(value))
	}
	for field, millis := range stored.FieldTTLMillis {
		if e.PlainMiniredis {
			runCommand("hexpire", millis/1000, "fields", 1, field)
		} else {
			runCommand("hpexpire", millis, "fields", 1, field)
		}
	}
	if stored.TTLMillis > 0 {
		runCommand("pexpire", stored.TTLMillis)
	}
}

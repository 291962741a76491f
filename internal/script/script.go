// Package script assembles a Lua operation, its includes and a template into the
// script that Redis runs.
//
// An operation is a Lua file that defines one function. Its parameters are positional,
// and [Definition.Params] declares their kinds:
//
//	local function run(key, field, delta)
//
// Scripts do not roll back, so run validates everything before its first write. The
// functions that it may call are in templates/runtime.lua. The names param1, param2, ...
// and result1, result2, ... are reserved for the templates.
//
// To print an assembled script, run
//
//	go run ./internal/script/print [-batch] [-once] [-retry] NAME
package script

import (
	"io/fs"
	"slices"
	"sync"
)

// Param is the kind of one parameter of an operation.
type Param uint8

const (
	// Key is one element of KEYS.
	Key Param = iota
	// Arg is one element of ARGV.
	Arg
	// List is a table of arguments. ARGV contains its length and then its elements.
	List
	// KeyList is a table of keys. ARGV contains its length, and KEYS its elements.
	KeyList
)

// Source names Lua files as "lua/<name>.lua" in [Definition.Files].
type Source struct {
	// Includes are concatenated in order, before File. Redis creates a closure for each of
	// their functions on every run, so keep them small.
	Includes []string
	File     string
}

// Definition declares an operation.
type Definition struct {
	// Name identifies the operation to the print command: "<package>/<operation>".
	Name  string
	Files fs.FS
	// Source defines run.
	Source Source
	// FastPath, if set, defines runFastPath, which handles the common case with few closures.
	// It has the parameters of run, and returns or rejects as run would. If it returns
	// nil, run is defined and called, and must overwrite whatever runFastPath wrote.
	FastPath Source
	// SharedArgCount is the number of arguments at the start of ARGV that apply to all
	// calls of a script run. The Lua files read them directly.
	SharedArgCount int
	// Params are the parameters of run. At least one is a key.
	Params []Param
	// ResultCount is the number of values that run returns; zero means one. A single result
	// may be a table, unless it is stored in a receipt. Several results are scalars, which
	// cost the server less than a table, and are decoded as a list.
	ResultCount int
	// ManagesReceipts is for an operation that has several receipts. In a [Once] variant, the
	// template neither checks nor stores a receipt, and passes run four more arguments: the three
	// that Once appends, and whether the variant is [Retry]. See templates/receipt.lua.
	ManagesReceipts bool
}

// Variant selects the template for an operation.
type Variant uint8

const (
	// Batch runs several independent calls. KEYS and ARGV contain the parameters of each in
	// order. If ARGV ends before KEYS, the remaining calls reuse the last call's arguments.
	Batch Variant = 1 << iota
	// Once stores a receipt, which is an idempotency record, together with the write. It
	// appends three parameters: the receipt's key, the fingerprint and the TTL in ms.
	Once
	// Retry is used with Once. It rejects a call without a receipt if the server may have evicted it.
	Retry

	variantCount = Retry << 1
)

// Script is Lua source and the SHA-1 under which Redis caches it.
type Script struct{ Source, SHA string }

// Operation is a declared operation. It is safe for concurrent use.
type Operation struct {
	Definition
	scripts [variantCount]func() *Script
}

var registry struct {
	sync.Mutex
	operations []*Operation
}

// Declare registers an operation. Its scripts are assembled on first use.
func Declare(definition Definition) *Operation {
	definition.ResultCount = max(definition.ResultCount, 1)
	op := &Operation{Definition: definition}
	for variant := range variantCount {
		op.scripts[variant] = sync.OnceValue(func() *Script { return op.assemble(variant) })
	}
	registry.Lock()
	defer registry.Unlock()
	registry.operations = append(registry.operations, op)
	return op
}

// ListOperations returns the operations declared so far.
func ListOperations() []*Operation {
	registry.Lock()
	defer registry.Unlock()
	return slices.Clone(registry.operations)
}

// GetScript returns the script for a variant. It panics if a declared file is missing.
func (op *Operation) GetScript(variant Variant) *Script { return op.scripts[variant]() }

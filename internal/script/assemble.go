package script

import (
	"crypto/sha1" //nolint:gosec // EVALSHA identifies scripts by SHA-1.
	"embed"
	"encoding/hex"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"text/template"
)

//go:embed templates
var templateFiles embed.FS

// The default delimiters are valid Lua.
var loadTemplates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Delims("<%", "%>").ParseFS(templateFiles, "templates/*.lua"))
})

// templateData is the input of the files in templates/.
type templateData struct {
	Batch, Once, Retry bool
	// Source and FastPath are Lua source with its includes. FastPath may be empty.
	Source, FastPath            string
	SharedArgCount, ResultCount int
	// Bind is the Lua statements that read one call's parameters, including those that Once
	// adds, and advance keyIndex and argIndex.
	Bind string
	// Params and Results are comma-separated variable names.
	Params, Results string
	ResultNames     []string
}

func (op *Operation) assemble(variant Variant) *Script {
	params, names := op.Params, makeNames("param", len(op.Params))
	data := templateData{
		Batch: variant&Batch != 0, Once: variant&Once != 0, Retry: variant&Retry != 0,
		Source: op.readSource(op.Source), SharedArgCount: op.SharedArgCount, ResultCount: op.ResultCount,
		Params: strings.Join(names, ", "), ResultNames: makeNames("result", op.ResultCount),
	}
	if op.FastPath.File != "" {
		data.FastPath = op.readSource(op.FastPath)
	}
	if data.Once {
		params = slices.Concat(params, []Param{Key, Arg, Arg})
		names = append(names, "receiptKey", "fingerprint", "receiptTTL")
		if op.ManagesReceipts {
			data.Once, data.Params = false, fmt.Sprintf("%s, %t", strings.Join(names, ", "), data.Retry)
		}
	}
	data.Bind, data.Results = generateBindings(params, names), strings.Join(data.ResultNames, ", ")

	templateName := "single.lua"
	if data.Batch {
		templateName = "batch.lua"
	}
	var source strings.Builder
	if err := loadTemplates().ExecuteTemplate(&source, templateName, data); err != nil {
		panic(err)
	}
	sum := sha1.Sum([]byte(source.String())) //nolint:gosec // See the import.
	return &Script{Source: source.String(), SHA: hex.EncodeToString(sum[:])}
}

func (op *Operation) readSource(source Source) string {
	var text strings.Builder
	for _, name := range slices.Concat(source.Includes, []string{source.File}) {
		content, err := fs.ReadFile(op.Files, "lua/"+name+".lua")
		if err != nil {
			panic(fmt.Errorf("script %s: %w", op.Name, err))
		}
		fmt.Fprintf(&text, "-- %s.lua\n%s\n", name, content)
	}
	return text.String()
}

func makeNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i+1)
	}
	return names
}

// generateBindings returns [templateData.Bind]. Straight-line code costs the server less
// than a table for each call.
func generateBindings(params []Param, names []string) string {
	var code strings.Builder
	keyOffset, argOffset := 0, 0
	for i, param := range params {
		if param == Key {
			keyOffset++
			fmt.Fprintf(&code, "local %s = KEYS[keyIndex + %d]\n", names[i], keyOffset)
			continue
		}
		argOffset++
		if param == Arg {
			fmt.Fprintf(&code, "local %s = ARGV[argIndex + %d]\n", names[i], argOffset)
			continue
		}
		table, index, offset := "ARGV", "argIndex", argOffset
		if param == KeyList {
			table, index, offset = "KEYS", "keyIndex", keyOffset
		}
		// unpack allocates the table once, but Lua's stack limits it to short lists.
		fmt.Fprintf(&code, "local %s, length = nil, ARGV[argIndex + %d] + 0\n", names[i], argOffset)
		fmt.Fprintf(&code, "%s = length > 0 and length <= 1000 and {unpack(%s, %s + %d, %[3]s + %[5]d + length)} or {}\n", names[i], table, index, offset+1, offset)
		fmt.Fprintf(&code, "for i = #%s + 1, length do %[1]s[i] = %s[%s + %d + i] end\n", names[i], table, index, offset)
		fmt.Fprintf(&code, "%s = %s + #%s\n", index, index, names[i])
	}
	fmt.Fprintf(&code, "keyIndex, argIndex = keyIndex + %d, argIndex + %d", keyOffset, argOffset)
	return code.String()
}

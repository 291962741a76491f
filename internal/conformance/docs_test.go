package conformance_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func readFiles(patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		for _, path := range assert.Must(filepath.Glob(filepath.Join("..", "..", pattern))) {
			files[path] = string(assert.Must(os.ReadFile(path)))
		}
	}
	return files
}

func normalizeSpace(code string) string { return strings.Join(strings.Fields(code), " ") }

// Every Go block in the documentation must be an excerpt of a file that is compiled and run.
func TestDocs_CodeBlocksComeFromExamples(t *testing.T) {
	var compiled string
	for _, source := range readFiles("*/example*_test.go", "examples/*/*.go", "integration/testcontainers_test.go", "packed/delete.go") {
		compiled += normalizeSpace(source)
	}
	blocks := 0
	for path, page := range readFiles("*.md", "docs/*.md") {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(page, -1) {
			blocks++
			assert.True(t, strings.Contains(compiled, normalizeSpace(block[1])), "%s has a code block that is in no example:\n%s", path, block[1])
		}
	}
	assert.True(t, blocks > 0, "found no Go code block")
}

// listAnchors returns the URL fragment of each heading in the Markdown file at path.
func listAnchors(path string) []string {
	var links []string
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(string(assert.Must(os.ReadFile(path))), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		links = append(links, "#"+strings.ReplaceAll(words, " ", "-"))
	}
	return links
}

func TestDocs_LinksResolve(t *testing.T) {
	for path, page := range readFiles("*.md", "docs/*.md") {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(regexp.MustCompile("(?s)```.*?```").ReplaceAllString(page, ""), -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			assert.NoError(t, assert.GetError(os.Stat(target)))
			if link[2] != "" {
				assert.True(t, slices.Contains(listAnchors(target), link[2]), "%s links to %s, which has no heading %s", path, target, link[2])
			}
		}
	}
}

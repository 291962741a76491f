package integration_test

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

const rootModuleDir = ".."

// suiteRunner runs the root module's suite tests on real servers, in child processes.
type suiteRunner struct{ packages []suitePackage }

// suitePackage is a package whose tests import package suite. Its functions do their work on first
// use, so that nothing is built if no server can be started.
type suitePackage struct {
	dir                          string
	buildBinary, buildRaceBinary func() (path string, err error)
	listTests                    func() ([]string, error)
}

func newSuiteRunner(t *testing.T) *suiteRunner {
	dirs, err := findSuitePackages()
	assert.NoError(t, err)
	r := &suiteRunner{}
	for _, dir := range dirs {
		outputDir := t.TempDir()
		p := suitePackage{dir: dir}
		p.buildBinary = sync.OnceValues(func() (string, error) { return buildTestBinary(dir, outputDir, false) })
		p.buildRaceBinary = sync.OnceValues(func() (string, error) { return buildTestBinary(dir, outputDir, true) })
		p.listTests = sync.OnceValues(p.discoverTests)
		r.packages = append(r.packages, p)
	}
	return r
}

// findSuitePackages returns the directories, relative to rootModuleDir, of the packages whose tests
// import package suite.
func findSuitePackages() (dirs []string, err error) {
	const modulePath = "github.com/rediskit/rediskit"
	output, err := exec.Command("go", "-C", rootModuleDir, "list", "-f", `{{.ImportPath}} {{join .TestImports " "}} {{join .XTestImports " "}}`, "./...").Output()
	for line := range strings.Lines(string(output)) {
		if paths := strings.Fields(line); slices.Contains(paths[1:], modulePath+"/internal/testutil/suite") {
			dirs = append(dirs, path.Join(".", strings.TrimPrefix(paths[0], modulePath)))
		}
	}
	return dirs, err
}

func buildTestBinary(dir, outputDir string, useRaceDetector bool) (binaryPath string, err error) {
	binaryPath = filepath.Join(outputDir, fmt.Sprintf("race-%t.test", useRaceDetector))
	cmd := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-w", fmt.Sprint("-race=", useRaceDetector), "-o", binaryPath)
	cmd.Dir = filepath.Join(rootModuleDir, dir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the tests of %s: %w\n%s", dir, err, output)
	}
	return binaryPath, nil
}

var listedTestPattern = regexp.MustCompile(suite.ListPrefix + `(Test\w+)`)

// discoverTests returns the top-level tests that call suite.Run, directly or through a helper.
func (p suitePackage) discoverTests() (names []string, err error) {
	binaryPath, err := p.buildBinary()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binaryPath, "-test.timeout=10m", "-test.run=^Test")
	cmd.Dir, cmd.Env = filepath.Join(rootModuleDir, p.dir), append(os.Environ(), suite.ListVariable+"=1")
	output, err := cmd.CombinedOutput()
	// Exit status 1 means that another test failed, which the root module's own run reports. After
	// any other failure, the list may be incomplete.
	if err != nil && cmd.ProcessState.ExitCode() != 1 {
		return nil, fmt.Errorf("listing the tests of %s: %w\n%s", p.dir, err, output)
	}
	for _, match := range listedTestPattern.FindAllSubmatch(output, -1) {
		names = append(names, string(match[1]))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func isRaceDetectorEnabled() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// run runs each package's tests on target, as a subtest, and fails if no test ran. useRaceDetector
// applies only if this binary was built with -race.
func (r *suiteRunner) run(t *testing.T, target suite.Target, useRaceDetector bool) {
	passCount := 0
	for _, p := range r.packages {
		t.Run(p.dir, func(t *testing.T) {
			passCount += p.runTests(t, target, useRaceDetector && isRaceDetectorEnabled())
		})
	}
	t.Logf("%d tests passed", passCount)
	assert.True(t, t.Failed() || passCount > 0, "no test ran on this target")
}

// progressLinePattern matches the lines of verbose test output that do not describe a failure.
var progressLinePattern = regexp.MustCompile(`(?m)^(=== (RUN|PAUSE|CONT)| *--- (PASS|SKIP):) .*\n`)

func (p suitePackage) runTests(t *testing.T, target suite.Target, useRaceDetector bool) (passCount int) {
	testNames, err := p.listTests()
	assert.NoError(t, err)
	if len(testNames) == 0 {
		t.Skip("no test calls suite.Run")
	}
	build := p.buildBinary
	if useRaceDetector {
		build = p.buildRaceBinary
	}
	binaryPath, err := build()
	assert.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), binaryPath, "-test.v", "-test.timeout=10m", "-test.run=^("+strings.Join(testNames, "|")+")$")
	cmd.Dir = filepath.Join(rootModuleDir, p.dir)
	cmd.Env = append(os.Environ(),
		suite.TargetsVariable+"="+string(assert.Must(json.Marshal([]suite.Target{target}))),
		// By default, a race-instrumented program sleeps for a second before it exits.
		"GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, progressLinePattern.ReplaceAll(output, nil))
	}
	t.Logf("CPU time: %v", cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
	passedOnTarget := regexp.MustCompile(`--- PASS: \S+/` + regexp.QuoteMeta(target.Label) + " ")
	return len(passedOnTarget.FindAll(output, -1))
}

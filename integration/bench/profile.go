package main

import (
	"fmt"
	"os"
	"runtime/pprof"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var profileCount int

// startProfile profiles the timed samples of one workload. The files after the
// first end in .2, .3 and so on, and pprof sums the files that it is given.
func startProfile() (stop func() error) {
	profileCount++
	path := *profilePath
	if profileCount > 1 {
		path = fmt.Sprint(path, ".", profileCount)
	}
	fmt.Fprintln(os.Stderr, "profile:", path)
	file := assert.Must(os.Create(path))
	assert.Must(0, pprof.StartCPUProfile(file))
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}
}

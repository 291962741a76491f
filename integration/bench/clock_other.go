//go:build !linux

package main

import "time"

// Without exact clocks the steady-rate workloads are skipped, and CPU times
// include only the server's.
const hasExactClocks = false

func getProcessCPU() time.Duration { return 0 }

type preciseTimer struct{}

func newPreciseTimer() *preciseTimer        { return &preciseTimer{} }
func (*preciseTimer) sleep(d time.Duration) { time.Sleep(d) }
func (*preciseTimer) close()                {}

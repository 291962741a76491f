//go:build !linux

package proxy

import "time"

func sleepPrecisely(d time.Duration) { time.Sleep(d) }

package main

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

const hasExactClocks = true

// getProcessCPU returns the CPU time that this process has used, without its children's.
func getProcessCPU() time.Duration {
	var cpuTime unix.Timespec
	assert.Must(0, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &cpuTime))
	return time.Duration(cpuTime.Nano())
}

// preciseTimer sleeps precisely, without spinning. An idle Go runtime rounds its
// timers up to a millisecond, which would cluster arrivals and favor batching.
// A timerfd wakes through the network poller, as a service's requests do.
type preciseTimer struct {
	file *os.File
	conn syscall.RawConn
	// poll is t.setOnce, bound once so that a sleep allocates nothing.
	poll func(fd uintptr) bool
	// pending is the duration to set the timer to, or zero once it is set.
	pending unix.ItimerSpec
}

func newPreciseTimer() *preciseTimer {
	fd := assert.Must(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC))
	t := &preciseTimer{file: os.NewFile(uintptr(fd), "preciseTimer")}
	t.conn, t.poll = assert.Must(t.file.SyscallConn()), t.setOnce
	return t
}

func (t *preciseTimer) sleep(d time.Duration) {
	t.pending.Value = unix.NsecToTimespec(d.Nanoseconds())
	assert.Must(0, t.conn.Read(t.poll))
}

// setOnce sets the timer when it is first called, and reports that the timer
// has fired when it is called again. Setting a timer clears it, so it is never
// read. The system call is raw because an ordinary one wakes the runtime's
// monitor thread, which costs more than the call.
func (t *preciseTimer) setOnce(fd uintptr) (fired bool) {
	if t.pending == (unix.ItimerSpec{}) {
		return true
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&t.pending)), 0, 0, 0)
	if errno != 0 {
		panic(errno)
	}
	t.pending = unix.ItimerSpec{}
	return false
}

func (t *preciseTimer) close() { assert.Must(0, t.file.Close()) }

package proxy

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// sleepPrecisely uses a timerfd. An idle Go runtime rounds its timers up to a millisecond, which
// would double a short delay on some connections only.
func sleepPrecisely(d time.Duration) {
	fd := assert.Must(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC))
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	assert.Must(0, unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(d.Nanoseconds())}, nil))
	assert.Must(timer.Read(make([]byte, 8)))
}

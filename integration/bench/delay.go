package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/rediskit/rediskit/integration/internal/proxy"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// proxyCommand is the first argument with which this program starts itself as a proxy.
const proxyCommand = "delaying-proxy"

// getClientAddr returns the address at which the clients reach the servers.
func (w workload) getClientAddr(servers deployment, cleanup *cleanup) string {
	addr := servers.nodes[0].Addr()
	if w.delay == 0 {
		return addr
	}
	if w.rate > 0 {
		return startProxyProcess(addr, w.delay, cleanup)
	}
	p := startProxy(addr, w.delay)
	cleanup.add(func() error {
		p.Close()
		return nil
	})
	return p.Addr()
}

func startProxy(target string, delay time.Duration) *proxy.Proxy {
	p := assert.Must(proxy.Start(func() string { return target }))
	p.SetFaults(proxy.Faults{Delay: delay})
	return p
}

// startProxyProcess keeps the proxy's CPU time out of the client's.
func startProxyProcess(target string, delay time.Duration, cleanup *cleanup) (addr string) {
	child := exec.Command(assert.Must(os.Executable()), proxyCommand, target, delay.String())
	child.Stderr = os.Stderr
	input, output := assert.Must(child.StdinPipe()), assert.Must(child.StdoutPipe())
	assert.Must(0, child.Start())
	cleanup.add(func() error { return errors.Join(input.Close(), child.Wait()) })
	return strings.TrimSpace(assert.Must(bufio.NewReader(output).ReadString('\n')))
}

// serveProxy runs in the child process. It prints its address and serves until its
// standard input is closed, so it cannot outlive its parent.
func serveProxy(target, delay string) {
	fmt.Println(startProxy(target, assert.Must(time.ParseDuration(delay))).Addr())
	assert.Must(io.Copy(io.Discard, os.Stdin))
}

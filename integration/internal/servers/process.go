package servers

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

type processBackend struct {
	program, dir, addr string
	flags              []string
	cmd                *exec.Cmd
}

func newProcessBackend(release Release, config string, flags []string) (backend, error) {
	hasClusterPortSetting := release != Redis62
	port, busPort, err := findFreePorts(!hasClusterPortSetting)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "rediskit-")
	if err != nil {
		return nil, err
	}
	config += fmt.Sprintf("bind 127.0.0.1\nport %d\n", port)
	if hasClusterPortSetting {
		config += fmt.Sprintf("cluster-port %d\n", busPort)
	}
	p := &processBackend{
		program: filepath.Join(os.Getenv("REDISKIT_SERVERS_DIR"), release.String(), "bin", release.Family+"-server"),
		dir:     dir, addr: fmt.Sprintf("127.0.0.1:%d", port), flags: flags,
	}
	return p, os.WriteFile(filepath.Join(dir, "server.conf"), []byte(config), 0o600)
}

// busPortOffset is the distance from a cluster node's port to its default bus port.
const busPortOffset = 10000

// findFreePorts returns two unused loopback ports. If needsDefaultBusPort is set, busPort is
// port + busPortOffset.
func findFreePorts(needsDefaultBusPort bool) (port, busPort int, err error) {
	loopback := net.IPv4(127, 0, 0, 1)
	for range 100 {
		var listener, busListener *net.TCPListener
		if busListener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: loopback}); err != nil {
			return 0, 0, err
		}
		addr := &net.TCPAddr{IP: loopback}
		if needsDefaultBusPort {
			addr.Port = getPort(busListener) - busPortOffset
		}
		if listener, err = net.ListenTCP("tcp", addr); err == nil {
			return getPort(listener), getPort(busListener), errors.Join(listener.Close(), busListener.Close())
		}
		_ = busListener.Close()
	}
	return 0, 0, err
}

func getPort(listener *net.TCPListener) int {
	addr, _ := listener.Addr().(*net.TCPAddr)
	return addr.Port
}

func (p *processBackend) start() (addr, peerAddr string, err error) {
	p.cmd = exec.Command(p.program, append([]string{filepath.Join(p.dir, "server.conf")}, p.flags...)...)
	p.cmd.Dir = p.dir
	return p.addr, p.addr, p.cmd.Start()
}

func (p *processBackend) kill() error {
	if p.cmd.Process == nil || p.cmd.ProcessState != nil {
		return nil
	}
	err := p.cmd.Process.Kill()
	_ = p.cmd.Wait() // Its error only reports the signal.
	return err
}

func (p *processBackend) remove() error { return errors.Join(p.kill(), os.RemoveAll(p.dir)) }

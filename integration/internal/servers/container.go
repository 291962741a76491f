package servers

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"
)

const containerPort = "6379/tcp"

type containerBackend struct{ testcontainers.Container }

func (r Release) getImageName() string {
	officialImage := map[string]string{"redis": "redis", "valkey": "valkey/valkey"}[r.Family] + ":" + r.Version
	variable := "REDISKIT_IMAGE_" + strings.NewReplacer("-", "_", ".", "_").Replace(strings.ToUpper(r.String()))
	return cmp.Or(os.Getenv(variable), officialImage)
}

func newContainerBackend(dockerNetwork Network, release Release, config string, flags []string) (backend, error) {
	const configPath = "/data/server.conf"
	created, err := testcontainers.GenericContainer(context.Background(), testcontainers.GenericContainerRequest{
		ContainerRequest: testcontainers.ContainerRequest{
			Image:        release.getImageName(),
			Cmd:          append([]string{release.Family + "-server", configPath}, flags...),
			ExposedPorts: []string{containerPort},
			// Docker Desktop publishes the port some time after the container has started.
			WaitingFor: wait.ForMappedPort(containerPort),
			Networks:   dockerNetwork.getNames(),
			// Sentinel rewrites the file, and runs as a user that depends on the image.
			Files: []testcontainers.ContainerFile{{Reader: strings.NewReader(config + "port 6379\n"), ContainerFilePath: configPath, FileMode: 0o666}},
			HostConfigModifier: func(hostConfig *container.HostConfig) {
				hostConfig.PortBindings = network.PortMap{network.MustParsePort(containerPort): {{HostIP: netip.MustParseAddr("127.0.0.1")}}}
			},
		},
	})
	return containerBackend{created}, err
}

func (c containerBackend) start() (addr, peerAddr string, err error) {
	ctx := context.Background()
	if err := c.Start(ctx); err != nil {
		return "", "", err
	}
	mappedPort, err := c.MappedPort(ctx, containerPort)
	if err != nil {
		return "", "", err
	}
	ip, err := c.ContainerIP(ctx)
	return "127.0.0.1:" + mappedPort.Port(), ip + ":6379", err
}

func (c containerBackend) kill() error { return c.Stop(context.Background(), new(time.Duration)) }

func (c containerBackend) remove() error {
	return c.Terminate(context.Background(), testcontainers.StopTimeout(0))
}

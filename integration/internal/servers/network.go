package servers

import (
	"context"
	"os"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/network"
)

// Network isolates servers that refer to each other by address. Docker reassigns a killed
// container's IP address to the next container on its network, which a replica or a sentinel
// would then treat as its primary.
//
// The zero Network is Docker's default network.
type Network struct{ docker *testcontainers.DockerNetwork }

// NewNetwork creates a Docker network. Processes differ by port, so for them it returns the zero
// Network.
func NewNetwork() (Network, error) {
	if os.Getenv("REDISKIT_SERVERS") != "containers" {
		return Network{}, nil
	}
	docker, err := network.New(context.Background())
	return Network{docker}, err
}

// Close removes the network. Its servers must have been closed.
func (n Network) Close() error {
	if n.docker == nil {
		return nil
	}
	return n.docker.Remove(context.Background())
}

func (n Network) getNames() []string {
	if n.docker == nil {
		return nil
	}
	return []string{n.docker.Name}
}

package integration_test

import (
	"cmp"
	"crypto/rand"
	"os"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// startRedis is shown in the manual, so it uses no helper from this module.
func startRedis(t *testing.T, image string) *redis.Client {
	password := rand.Text() // Docker publishes the port on every interface.
	container, err := testcontainers.Run(t.Context(), image,
		testcontainers.WithCmd("redis-server", "--requirepass", password),
		testcontainers.WithExposedPorts("6379/tcp"),
		testcontainers.WithWaitStrategy(wait.ForLog("Ready to accept connections"), wait.ForMappedPort("6379/tcp")))
	testcontainers.CleanupContainer(t, container)
	if err != nil {
		t.Fatal(err)
	}
	addr, err := container.PortEndpoint(t.Context(), "6379/tcp", "")
	if err != nil {
		t.Fatal(err)
	}
	rdb := redis.NewClient(&redis.Options{Addr: addr, Password: password})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestStartRedis_ServesCounter(t *testing.T) {
	t.Parallel()
	if os.Getenv("REDISKIT_SERVERS") != "containers" && os.Getenv("CI") == "" {
		t.Skip("requires a Docker engine: set REDISKIT_SERVERS=containers")
	}
	rdb := startRedis(t, cmp.Or(os.Getenv("REDISKIT_IMAGE_REDIS_8_8"), "redis:8.8"))
	stock := assert.Must(counter.New(rdb, counter.WithBounds(0, 10)))
	assert.Equal(t, assert.Must(stock.Add(t.Context(), "stock", "tea", 3)), 3)
	assert.Equal(t, assert.Must(rdb.InfoMap(t.Context(), "server").Result())["Server"]["redis_version"][:2], "8.")
}

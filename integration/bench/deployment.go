package main

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// deployment is the server, or the cluster, that one workload runs on.
type deployment struct {
	nodes []node
	admin redis.UniversalClient // reaches every key
}

type node struct {
	*servers.Server
	admin *redis.Client
}

func startDeployment(w workload, cleanup *cleanup) deployment {
	startNode := func(config ...string) node {
		server := assert.Must(servers.Start(cmp.Or(w.release, servers.Redis88), config...))
		cleanup.add(server.Close)
		admin := redis.NewClient(&redis.Options{Addr: server.Addr(), ReadTimeout: time.Minute})
		cleanup.add(admin.Close)
		return node{server, admin}
	}
	if !w.cluster {
		single := startNode()
		return deployment{[]node{single}, single.admin}
	}
	nodes := []node{startNode("cluster-enabled yes"), startNode("cluster-enabled yes"), startNode("cluster-enabled yes")}
	assert.Must(0, servers.FormCluster(nodes[0].Server, nodes[1].Server, nodes[2].Server))
	admin := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr()}, ReadTimeout: time.Minute})
	cleanup.add(admin.Close)
	return deployment{nodes, admin}
}

// reset flushes the servers, and loads the scripts and seeds of a mix.
func (d deployment) reset(mix jobMix, t *traffic) {
	ctx := context.Background()
	for _, n := range d.nodes {
		assert.Must(n.admin.FlushAll(ctx).Result())
	}
	for i, entry := range mix.jobs {
		for _, lua := range entry.peers.scripts {
			assert.Must(d.admin.ScriptLoad(ctx, lua).Result())
		}
		for _, line := range entry.seed {
			d.seedKeys(newCommand(stringReply, line), t.keys[i])
		}
	}
}

func (d deployment) seedKeys(t commandTemplate, keys []string) {
	ctx := context.Background()
	for chunk := range slices.Chunk(keys, 10_000) {
		pipeline := d.admin.Pipeline()
		for _, key := range chunk {
			pipeline.Do(ctx, t.buildArgs(key, "")...)
		}
		assert.Must(pipeline.Exec(ctx))
	}
}

// readUsage returns the servers' command count and CPU time.
func (d deployment) readUsage() (commands float64, cpu time.Duration) {
	for _, n := range d.nodes {
		info := assert.Must(n.admin.InfoMap(context.Background(), "stats", "cpu").Result())
		parseField := func(section, name string) float64 { return assert.Must(strconv.ParseFloat(info[section][name], 64)) }
		commands += parseField("Stats", "total_commands_processed")
		cpu += time.Duration((parseField("CPU", "used_cpu_user") + parseField("CPU", "used_cpu_sys")) * float64(time.Second))
	}
	return commands, cpu
}

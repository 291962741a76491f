package main

import (
	"context"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// Client names that other files use. Ratios exclude noClient.
const (
	rediskitClient = "rediskit"
	plainGoRedis   = "go-redis"
	noClient       = "load generator only"
)

// benchClient is one client, with a call for each job of the mix.
type benchClient struct {
	name  string
	calls []callFunc
}

// connector opens the clients of a workload.
type connector struct {
	workload
	addr    string
	cleanup *cleanup
}

func (c connector) openClients() []benchClient {
	peers := c.mix.jobs[0].peers
	hasPeers := peers.goRedis != nil
	runsFastestPeers := hasPeers && !c.onlyPlainGoRedis
	runsAllPeers := runsFastestPeers && !c.onlyFastestPeers
	clients := []benchClient{{rediskitClient, c.openRediskit()}}
	for _, peer := range []struct {
		name      string
		isEnabled bool
		open      func() []callFunc
	}{
		{plainGoRedis, hasPeers && !c.onlyFastestPeers, func() []callFunc { return c.openGoRedis(c.newGoRedisClient(c.callers)) }},
		{"AutoPipeliner", runsAllPeers, func() []callFunc { return c.openAutoPipeliner(nil) }},
		{"AutoPipeliner, 2 batches", runsFastestPeers, func() []callFunc {
			return c.openAutoPipeliner(&redis.AutoPipelineOptions{MaxBatchSize: 300, MaxConcurrentBatches: 2, Unordered: true})
		}},
		{"AutoPipeliner, full duplex", runsAllPeers, func() []callFunc { return c.openAutoPipeliner(&redis.AutoPipelineOptions{FullDuplex: true}) }},
		{"rueidis", runsAllPeers, func() []callFunc { return c.openRueidis(0) }},
		{"rueidis, 1 connection", runsFastestPeers, func() []callFunc { return c.openRueidis(-1) }},
		{"rueidisaside", peers.aside != nil, c.openRueidisAside},
		{noClient, c.rate > 0, func() []callFunc { return c.forEachJob(func(job) callFunc { return doNothing }) }},
	} {
		if peer.isEnabled && clientFilter.MatchString(peer.name) {
			clients = append(clients, benchClient{peer.name, peer.open()})
		}
	}
	return clients
}

func doNothing(context.Context, string) error { return nil }

func (c connector) forEachJob(open func(job) callFunc) []callFunc {
	var calls []callFunc
	for _, entry := range c.mix.jobs {
		calls = append(calls, open(entry.job))
	}
	return calls
}

func (c connector) newGoRedisClient(poolSize int) redis.UniversalClient {
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{c.addr}, IsClusterMode: c.cluster, PoolSize: poolSize})
	c.cleanup.add(rdb.Close)
	return rdb
}

func (c connector) newRueidisClient(options rueidis.ClientOption) rueidis.Client {
	options.InitAddress, options.ForceSingleClient = []string{c.addr}, !c.cluster
	client := assert.Must(rueidis.NewClient(options))
	c.cleanup.add(func() error {
		client.Close()
		return nil
	})
	return client
}

func (c connector) openRediskit() []callFunc {
	h := newHandles(c.newGoRedisClient(0))
	return c.forEachJob(func(j job) callFunc {
		do := j.rediskit
		return func(ctx context.Context, key string) error { return do(ctx, h, key) }
	})
}

func (c connector) openGoRedis(rdb redis.UniversalClient) []callFunc {
	return c.forEachJob(func(j job) callFunc { return j.peers.goRedis(rdb) })
}

func (c connector) openAutoPipeliner(options *redis.AutoPipelineOptions) []callFunc {
	return c.openGoRedis(assert.Must(c.newGoRedisClient(0).AutoPipelineWithOptions(options)))
}

func (c connector) openRueidis(multiplex int) []callFunc {
	client := c.newRueidisClient(rueidis.ClientOption{PipelineMultiplex: multiplex, DisableCache: true})
	return c.forEachJob(func(j job) callFunc { return j.peers.rueidis(client) })
}

func (c connector) openRueidisAside() []callFunc {
	options := rueidis.ClientOption{InitAddress: []string{c.addr}, ForceSingleClient: true}
	client := assert.Must(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: options}))
	c.cleanup.add(func() error {
		client.Close()
		return nil
	})
	return c.forEachJob(func(j job) callFunc { return j.peers.aside(client) })
}

package servers

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	primaryCount = 3
	slotCount    = 16384
)

// FormCluster joins three or more new servers, started on one Network with "cluster-enabled yes",
// and waits until each reports cluster_state:ok. The slots are divided among the first three nodes.
// The others have none, and can become replicas. It returns an error after one minute.
func FormCluster(nodes ...*Server) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	admins := make([]*redis.Client, len(nodes))
	for i, node := range nodes {
		admins[i] = redis.NewClient(&redis.Options{Addr: node.Addr(), ReadTimeout: time.Minute})
		defer admins[i].Close()
		if err := joinCluster(ctx, node, admins[i], admins[:i]); err != nil {
			return err
		}
	}
	for _, admin := range admins {
		for !strings.Contains(admin.ClusterInfo(ctx).Val(), "cluster_state:ok") {
			if ctx.Err() != nil {
				return errors.New("cluster_state is not ok after one minute")
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
	return nil
}

// joinCluster assigns slots to node, and sends CLUSTER MEET for it to each of existingMembers.
func joinCluster(ctx context.Context, node *Server, admin *redis.Client, existingMembers []*redis.Client) error {
	host, port, err := net.SplitHostPort(node.PeerAddr())
	if err != nil {
		return err
	}
	config, err := admin.ConfigGet(ctx, "cluster-port").Result()
	if err != nil {
		return err
	}
	meetCommand := []any{"cluster", "meet", host, port}
	// Containers use the default bus port, and Redis 6.2 has no such setting.
	if busPort := config["cluster-port"]; busPort != "" && busPort != "0" {
		meetCommand = append(meetCommand, busPort)
	}
	i := len(existingMembers)
	err = errors.Join(
		admin.ConfigSet(ctx, "cluster-announce-ip", host).Err(),
		admin.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
	if i < primaryCount {
		firstSlot, endSlot := i*slotCount/primaryCount, (i+1)*slotCount/primaryCount
		err = errors.Join(err, admin.ClusterAddSlotsRange(ctx, firstSlot, endSlot-1).Err())
	}
	for _, member := range existingMembers {
		err = errors.Join(err, member.Do(ctx, meetCommand...).Err())
	}
	return err
}

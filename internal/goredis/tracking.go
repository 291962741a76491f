package goredis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"regexp"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/redis/go-redis/v9/push"
)

// sentinelAddr is the Options.Addr of a client from redis.NewFailoverClient.
const sentinelAddr = "FailoverClient"

var (
	errTrackingReconnect = errors.New("the tracking connection was closed")
	errPrimaryChanged    = errors.New("the Sentinel client has switched to another primary")
)

// NewPrimaryRouter returns a function that maps a key to the client of its current
// primary, or to nil while that is unknown. The function does not wait for the network.
// NewPrimaryRouter returns nil if the client's type does not expose its servers.
func (c *Client) NewPrimaryRouter() func(key string) *redis.Client {
	if c.ring != nil || c.cluster != nil {
		return func(key string) *redis.Client { return c.getShard(context.Background(), key) }
	}
	if primary := findEmbeddedClient(reflect.ValueOf(unwrapAutoPipeliner(c.rdb))); primary != nil {
		return func(string) *redis.Client { return primary }
	}
	return nil
}

// findEmbeddedClient returns value if it is a *redis.Client, or the one that it embeds, or nil.
func findEmbeddedClient(value reflect.Value) *redis.Client {
	if client, ok := reflect.TypeAssert[*redis.Client](value); ok {
		return client
	}
	if value = reflect.Indirect(value); value.Kind() == reflect.Struct {
		if field, ok := value.Type().FieldByName("Client"); ok && field.Anonymous {
			if embedded, err := value.FieldByIndexErr(field.Index); err == nil && embedded.CanInterface() {
				return findEmbeddedClient(embedded)
			}
		}
	}
	return nil
}

// TrackingConn is a dedicated connection with CLIENT TRACKING BCAST enabled. It never
// reconnects, because the invalidations between two connections are lost.
type TrackingConn struct {
	primary *redis.Client // the user's client
	client  *redis.Client // owns only this connection
	pubSub  *redis.PubSub
	// serverID is set for a Sentinel client, whose address does not identify the server.
	serverID string
}

// InvalidationHandler receives the messages of a [TrackingConn].
type InvalidationHandler interface {
	InvalidateKey(key string)
	// InvalidateAll reports FLUSHALL or FLUSHDB.
	InvalidateAll()
}

// DialTracking connects to primary's server and enables tracking of the keys that start
// with one of prefixes, which must not overlap. No prefixes means all keys. It sends the
// first PING. The socket is closed when ctx ends, which interrupts any blocked call.
func DialTracking(ctx context.Context, primary *redis.Client, prefixes []string, handler InvalidationHandler) (*TrackingConn, error) {
	conn, source := &TrackingConn{primary: primary}, primary.Options()
	var hasDialed atomic.Bool
	// Only the options that reach and authenticate to the server are copied. The others would
	// share the user's push processor and client-side cache, or open more connections.
	conn.client = redis.NewClient(&redis.Options{
		Network: source.Network, Addr: source.Addr, DB: source.DB, ClientName: source.ClientName,
		Username: source.Username, Password: source.Password, AuthEmptyPassword: source.AuthEmptyPassword,
		CredentialsProvider: source.CredentialsProvider, CredentialsProviderContext: source.CredentialsProviderContext,
		StreamingCredentialsProvider: source.StreamingCredentialsProvider,

		ReadTimeout: -1, WriteTimeout: -1, // The caller enforces its timeouts through ctx.
		Protocol: 3, DisableIdentity: true, MaxRetries: -1, DialerRetries: 1, PoolSize: 1, PipelinePoolSize: -1,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		Dialer: func(_ context.Context, network, addr string) (net.Conn, error) {
			if hasDialed.Swap(true) {
				return nil, errTrackingReconnect
			}
			socket, err := source.Dialer(ctx, network, addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = socket.Close() })
			}
			return socket, err
		},
		OnConnect: func(ctx context.Context, cn *redis.Conn) error { return conn.enableTracking(ctx, cn, prefixes) },
	})
	conn.pubSub = conn.client.Subscribe(ctx)
	err := conn.client.RegisterPushNotificationHandler("invalidate", pushHandler{handler}, false)
	if err == nil {
		err = recoverPanic(func() error { return conn.SendPing(ctx) }) // It runs the user's Dialer and OnConnect.
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c *TrackingConn) enableTracking(ctx context.Context, cn *redis.Conn, prefixes []string) error {
	options := c.primary.Options()
	if options.OnConnect != nil {
		if err := options.OnConnect(ctx, cn); err != nil {
			return err
		}
	}
	// go-redis falls back to RESP2 silently. There CLIENT TRACKING succeeds and sends nothing.
	hello, err := cn.Do(ctx, "hello", 3).Result()
	if err != nil {
		return fmt.Errorf("HELLO 3: %w", Translate(err))
	}
	if options.Addr == sentinelAddr {
		if role := ParseHelloReply(hello)["role"]; role != "master" {
			return fmt.Errorf("the Sentinel client connects to a server with role %q, expected master", role)
		}
		if c.serverID, err = getServerID(ctx, cn); err != nil {
			return err
		}
	}
	args := []any{"client", "tracking", "on", "bcast"}
	for _, prefix := range prefixes {
		args = append(args, "prefix", prefix)
	}
	if err := cn.Do(ctx, args...).Err(); err != nil {
		return fmt.Errorf("CLIENT TRACKING: %w", Translate(err))
	}
	return nil
}

var serverIDPattern = regexp.MustCompile(`run_id:\w+|laddr=\S+`)

// getServerID returns the server's run_id or, where INFO is denied, its listening address.
func getServerID(ctx context.Context, rdb interface {
	Do(ctx context.Context, args ...any) *redis.Cmd
}) (string, error) {
	reply, err := rdb.Do(ctx, "info", "server").Text()
	if IsReply(err) {
		reply, err = rdb.Do(ctx, "client", "info").Text()
	}
	if err != nil {
		return "", fmt.Errorf("INFO or CLIENT INFO: %w", Translate(err))
	}
	return serverIDPattern.FindString(reply), nil
}

// SendPing writes a PING and does not wait for the reply.
func (c *TrackingConn) SendPing(ctx context.Context) error { return c.pubSub.Ping(ctx) }

// ReceivePong passes invalidations to the handler until the reply to a PING arrives.
func (c *TrackingConn) ReceivePong(ctx context.Context) error {
	_, err := c.pubSub.Receive(ctx)
	return Translate(err)
}

// CheckPrimary returns an error if the user's client is closed, or is a Sentinel client
// that now reaches another server. A former primary can keep its role and its connections
// for seconds after a failover.
func (c *TrackingConn) CheckPrimary(ctx context.Context) error {
	if isClientClosed(c.primary) {
		return redis.ErrClosed
	}
	if c.primary.Options().Addr != sentinelAddr {
		return nil
	}
	return recoverPanic(func() error {
		serverID, err := getServerID(ctx, c.primary)
		if err == nil && serverID != c.serverID {
			return errPrimaryChanged
		}
		return err
	})
}

// isClientClosed reads a private flag, because every exported method that reveals it sends a
// command. It returns false if go-redis renames the flag.
func isClientClosed(client *redis.Client) bool {
	flag := reflect.ValueOf(client).Elem().FieldByName("apClosed")
	return flag.IsValid() && flag.Type() == reflect.TypeFor[*atomic.Bool]() && !flag.IsNil() && (*atomic.Bool)(flag.UnsafePointer()).Load()
}

// Close releases the connection.
func (c *TrackingConn) Close() {
	_ = c.pubSub.Close()
	_ = c.client.Close()
}

type pushHandler struct{ InvalidationHandler }

// HandlePushNotification handles ["invalidate", keys]. keys is nil after a flush.
func (h pushHandler) HandlePushNotification(_ context.Context, _ push.NotificationHandlerContext, message []any) error {
	keys, isList := message[len(message)-1].([]any)
	if !isList {
		h.InvalidateAll()
	}
	for _, key := range keys {
		name, _ := key.(string)
		h.InvalidateKey(name)
	}
	return nil
}

// Command httpcart serves carts and a daily quota over HTTP. It has no
// authentication: the user is whoever the path names.
//
//	POST   /carts/{user}/items?productId=tea&qty=2   add to a line
//	POST   /carts/{user}/items/{product}?qty=5       set a line
//	DELETE /carts/{user}/items/{product}             remove a line
//	GET    /carts/{user}                             list the cart
//	GET    /products/{product}                       read a cached product
//	POST   /quotas/{user}?n=1                        use some of today's 10
//
// Adds and takes accept an Idempotency-Key header, which makes them safe to retry.
// Each call to Redis is logged; see tracer.go. SIGINT and SIGTERM shut down gracefully.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/redistest"
)

func main() {
	addr := flag.String("addr", "", "host:port of a real server (default: an embedded one)")
	listen := flag.String("listen", "127.0.0.1:8080", "where to serve HTTP")
	flag.Parse()
	if *addr == "" {
		embedded, err := redistest.Run()
		if err != nil {
			log.Fatal(err)
		}
		embedded.FollowRealTime() // Otherwise the daily quota would never reset.
		*addr = embedded.Addr()
	}
	if _, _, err := net.SplitHostPort(*addr); err != nil || strings.Contains(*addr, "/") {
		log.Fatal("-addr takes host:port")
	}
	if err := serve(*listen, redis.NewClient(&redis.Options{Addr: *addr})); err != nil {
		log.Fatal(err)
	}
}

// serve handles requests until a signal arrives, and then closes rdb.
func serve(listenAddr string, rdb *redis.Client) error {
	defer rdb.Close()
	s, err := newService(rdb, logTracer{slog.Default()})
	if err != nil {
		return err
	}
	signalCtx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server, serveErr := &http.Server{Addr: listenAddr, Handler: s, ReadHeaderTimeout: 10 * time.Second}, make(chan error, 1)
	go func() { serveErr <- server.ListenAndServe() }()
	log.Printf("serving on http://%s", listenAddr)
	select {
	case err = <-serveErr:
	case <-signalCtx.Done():
	}

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	// Requests can start loads, so the HTTP server stops before the cache.
	return errors.Join(err, server.Shutdown(ctx), s.cache.Shutdown(ctx))
}

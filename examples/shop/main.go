// Command shop demonstrates every package of rediskit.
// It runs on an embedded server, or with -addr on a real one, where it uses only
// keys under a random prefix, and deletes them.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/redistest"
)

func main() {
	log.SetFlags(0)
	addr := flag.String("addr", "", "host:port or redis:// URL of a real server (default: an embedded one)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, *addr)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

type shop struct {
	rdb      redis.UniversalClient
	out      io.Writer
	group    initkeys.Group
	usedKeys []string
}

func run(ctx context.Context, out io.Writer, addr string) (err error) {
	if addr == "" {
		server, err := redistest.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		addr = server.Addr()
	}
	options := &redis.Options{Addr: addr}
	if strings.Contains(addr, "://") {
		options, err = redis.ParseURL(addr)
		if err != nil {
			return err
		}
	}
	s := &shop{rdb: redis.NewClient(options), out: out, group: initkeys.NewGroup("rediskit-shop", rand.Text()[:8])}
	defer s.rdb.Close()
	defer func() {
		if len(s.usedKeys) > 0 {
			err = errors.Join(err, s.rdb.Del(context.WithoutCancel(ctx), s.usedKeys...).Err())
		}
	}()
	for _, demo := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"The server (versioncheck)", s.probeServer},
		{"Opening an account (initkeys)", s.createAccount},
		{"A daily counter (counter)", s.countDaily},
		{"A cart under load (counter)", s.fillCart},
		{"Session fields (fieldcache)", s.cacheSession},
		{"Packed stats (packed)", s.packStats},
	} {
		_, _ = fmt.Fprintf(out, "\n%s\n", demo.title)
		if err := demo.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// newKey returns a key under the run's prefix, and records it for deletion.
func (s *shop) newKey(name string) string {
	s.usedKeys = append(s.usedKeys, s.group.Key(name))
	return s.group.Key(name)
}

func (s *shop) printf(format string, args ...any) {
	_, _ = fmt.Fprintf(s.out, "  "+format+"\n", args...)
}

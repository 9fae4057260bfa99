package redisstore_test

import (
	"context"
	"crypto/rand"
	"flag"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver/faultproxy"
	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/redisstore"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// These are defaults, which the command line overrides. Most tests here only wait.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "50", "test.parallel": "16"} {
		_ = flag.Lookup(name).Value.Set(value)
	}
	m.Run()
}

// long is a timeout that no healthy server misses, even on a loaded machine.
const long = 30 * time.Second

// short is for a call that must time out, in a test where others must not.
const short = 2 * time.Second

// patient keeps a loaded machine from failing a test that isn't about deadlines.
type patient struct{ *redisstore.Store }

func (p patient) Apply(ctx context.Context, ops []stores.Op) error {
	return p.Store.ApplyWithin(ctx, long, ops)
}

func (p patient) ApplyWithin(ctx context.Context, _ time.Duration, ops []stores.Op) error {
	return p.Apply(ctx, ops)
}

func open(client redis.UniversalClient) patient {
	return patient{redisstore.New(client, redisstore.Options{})}
}

func clientOf(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

// scriptsNeedReplicas is false before Redis 7, where scripts ignore min-replicas-to-write.
func scriptsNeedReplicas(server *testredis.Server) bool {
	return !strings.Contains(server.Do("INFO", "server"), "redis_version:6.")
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// proxied returns a store with two connections, which has already made a decision through a proxy.
func proxied(t *testing.T) (patient, *faultproxy.Proxy) {
	proxy := faultproxy.New(t, testredis.Start(t).Addr)
	store := open(clientOf(t, redis.Options{Addr: proxy.Addr, ReadTimeout: long, PoolSize: 2}))
	apply(t, store, charge(newID(), hundred))
	awaitLoad(t, store, 0, 0)
	return store, proxy
}

// wrapper hides what kind of client it holds.
type wrapper struct{ redis.UniversalClient }

var hundred = stores.FixedWindow(100, time.Hour)

func newID() (id stores.ID) {
	rand.Read(id[:])
	return id
}

// idOn returns a new ID that store keeps on server.
func idOn(t *testing.T, store patient, server *testredis.Server) stores.ID {
	peek(t, store, newID(), hundred) // a Cluster client learns its slots
	for range 1000 {
		if id := newID(); store.Node(id) == server.Addr {
			return id
		}
	}
	t.Fatalf("no ID falls on %s", server.Addr)
	return stores.ID{}
}

func charge(id stores.ID, limit stores.Limit) stores.Op {
	return stores.Op{ID: id, Limit: limit, Cost: 1}
}

// apply returns the result of the first op.
func apply(t *testing.T, store stores.Store, ops ...stores.Op) stores.Result {
	t.Helper()
	require.NoError(t, store.Apply(t.Context(), ops))
	return ops[0].Result
}

func peek(t *testing.T, store stores.Store, id stores.ID, limit stores.Limit) (remaining int64) {
	t.Helper()
	return apply(t, store, stores.Op{ID: id, Verb: stores.Peek, Limit: limit}).Remaining
}

// start applies ops in the background.
func start(ctx context.Context, store stores.Store, ops ...stores.Op) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- store.Apply(ctx, ops) }()
	return outcome
}

// together releases n goroutines at once and waits for them.
func together(n int, do func(i int)) {
	var running sync.WaitGroup
	gate := make(chan struct{})
	for i := range n {
		running.Go(func() {
			<-gate
			do(i)
		})
	}
	close(gate)
	running.Wait()
}

// keepDoing calls do every few milliseconds on each of some goroutines, until
// stop is called or a minute has passed.
func keepDoing(t *testing.T, goroutines int, do func()) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	for range goroutines {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				do()
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func awaitLoad(t *testing.T, store patient, trips, queued int) {
	t.Helper()
	require.Eventually(t, func() bool {
		gotTrips, gotQueued := store.Load()
		return gotTrips == trips && gotQueued == queued
	}, long, time.Millisecond, "%d trips and %d queued", trips, queued)
}

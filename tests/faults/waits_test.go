package faults

import (
	"context"
	"crypto/rand"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/pgstore"
	"github.com/throttle/throttle/stores/redisstore"
)

// Each of these starts a server, and returns its address and how to reach it at another.
var sharedServers = map[string]func(testing.TB) (string, func(addr string) stores.Store){
	"Redis": func(t testing.TB) (string, func(string) stores.Store) {
		return testserver.Redis(t).Addr, func(addr string) stores.Store {
			client := redis.NewClient(&redis.Options{Addr: addr})
			t.Cleanup(func() { client.Close() })
			return redisstore.New(client, redisstore.Options{})
		}
	},
	"PostgreSQL": func(t testing.TB) (string, func(string) stores.Store) {
		server := testserver.Postgres(t)
		require.NoError(t, pgstore.New(server.DB(), pgstore.Options{}).Migrate(t.Context()))
		dsn, err := url.Parse(server.DSN)
		require.NoError(t, err)
		return dsn.Host, func(addr string) stores.Store {
			dsn.Host = addr
			return pgstore.New(testserver.OpenPostgres(t, dsn.String()), pgstore.Options{})
		}
	},
	"Memcached": func(t testing.TB) (string, func(string) stores.Store) {
		return testserver.Memcached(t).Addr, func(addr string) stores.Store {
			client := memcache.New(addr)
			client.Timeout = time.Minute
			return memcachestore.New(client, memcachestore.Options{})
		}
	},
}

const bucketRate, bucketBurst = 50, 5

type callCounter struct{ atomic.Int64 }

func (c *callCounter) Observe(*core.Limiter) core.Hooks {
	return core.Hooks{StoreCall: func(time.Duration, error) { c.Add(1) }}
}

// shareBucket has three instances, the last 2 ms further away each way, wait for one
// bucket until so many have passed. It returns each one's passes, the most that the
// limit allowed in that time, and the calls to the store.
func shareBucket(t testing.TB, server string, passes int64) (shares []int64, allowed float64, calls int64) {
	addr, open := sharedServers[server](t)
	name, counted := rand.Text(), new(callCounter)
	var limiters []*core.Limiter
	for _, further := range []time.Duration{0, 0, 2 * time.Millisecond} {
		proxy := testserver.NewProxy(t, addr)
		proxy.SetLatency(further)
		limiter := core.MustNew(core.Config{
			Name: name, Store: open(proxy.Addr), Outage: core.OutageRefuse, StoreTimeout: time.Minute, Observers: []core.Observer{counted},
			Rules: []core.Rule{{Key: core.Global(), Limit: core.TokenBucket(bucketRate, time.Second, bucketBurst)}},
		})
		_, err := limiter.Counter("").Peek(t.Context()) // connects
		require.NoError(t, err)
		limiters = append(limiters, limiter)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var all sync.WaitGroup
	var total atomic.Int64
	each, start := make([]atomic.Int64, len(limiters)), time.Now()
	for i := range 4 * len(limiters) {
		all.Go(func() {
			for {
				if _, err := limiters[i%3].Wait(ctx); err != nil {
					assert.ErrorIs(t, err, context.Canceled)
					return
				}
				if each[i%3].Add(1); total.Add(1) >= passes {
					cancel()
				}
			}
		})
	}
	all.Wait()
	return []int64{each[0].Load(), each[1].Load(), each[2].Load()}, bucketBurst + bucketRate*time.Since(start).Seconds(), counted.Load()
}

// How near they come, and how evenly, depends on the machine. See the benchmark.
func TestWaitersOnThreeInstancesNeverPassTheLimit(t *testing.T) {
	t.Parallel()
	for server := range sharedServers {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			shares, allowed, _ := shareBucket(t, server, 80)
			total := shares[0] + shares[1] + shares[2]
			assert.GreaterOrEqual(t, total, int64(80))
			assert.LessOrEqual(t, float64(total), allowed)
		})
	}
}

// BenchmarkSharedBucket keeps its own time, so run it with -benchtime 1x.
func BenchmarkSharedBucket(b *testing.B) {
	for _, server := range []string{"Redis", "PostgreSQL", "Memcached"} {
		b.Run(server, func(b *testing.B) {
			shares, allowed, calls := shareBucket(b, server, 500)
			total := float64(shares[0] + shares[1] + shares[2])
			b.Log("passes:", shares)
			b.ReportMetric(100*total/allowed, "%-of-limit")
			b.ReportMetric(100*3*float64(slices.Min(shares))/total, "%-of-even-share")
			b.ReportMetric(float64(calls)/total, "calls/pass")
		})
	}
}

package queue_test

import (
	"database/sql"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	_ "github.com/jackc/pgx/v5/stdlib"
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

// These tests go from a limiter to a real server. Any failure of the store would
// let more through, since an instance then counts by itself.

func limiterOn(store stores.Store, limit int) *core.Limiter {
	return core.MustNew(core.Config{
		Name: "api", Store: store, Logger: slog.New(slog.DiscardHandler),
		Rules: []core.Rule{{Key: core.Header("X-Tenant"), Limit: core.FixedWindow(limit, time.Hour)}},
	})
}

// offer makes n requests for one tenant, pause apart, and counts those that pass.
func offer(t *testing.T, n int, pause time.Duration, instances []*core.Limiter, handle func(instance int)) int {
	var passed atomic.Int64
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			decision, err := instances[i%len(instances)].Allow(t.Context(), "tenant")
			if err != nil {
				assert.ErrorIs(t, err, stores.ErrBusy)
			} else if decision.Allowed {
				passed.Add(1)
				handle(i % len(instances))
			}
		})
		time.Sleep(pause)
	}
	wg.Wait()
	for _, instance := range instances {
		assert.Empty(t, instance.Health().Down)
	}
	return int(passed.Load())
}

func redisAt(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

func migrated(t *testing.T) *testserver.PostgresServer {
	server := testserver.Postgres(t)
	require.NoError(t, pgstore.New(server.DB(), pgstore.Options{}).Migrate(t.Context()))
	return server
}

func TestNewInstanceFarFromTheStore(t *testing.T) {
	run := func(t *testing.T, addr string, open func(addr string) stores.Store, forget func()) {
		require.Equal(t, 50, offer(t, 50, 0, []*core.Limiter{limiterOn(open(addr), 50)}, func(int) {}))
		forget()
		proxy := testserver.NewProxy(t, addr)
		proxy.SetLatency(40 * time.Millisecond)
		assert.Zero(t, offer(t, 100, 10*time.Millisecond, []*core.Limiter{limiterOn(open(proxy.Addr), 50)}, func(int) {}))
	}
	t.Run("Redis", func(t *testing.T) {
		server := testserver.Redis(t)
		run(t, server.Addr, func(addr string) stores.Store {
			return redisstore.New(redisAt(t, redis.Options{Addr: addr}), redisstore.Options{})
		}, func() { server.Do("SCRIPT", "FLUSH") })
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		server := migrated(t)
		run(t, server.Addr, func(addr string) stores.Store {
			return pgstore.New(testserver.OpenPostgres(t, strings.Replace(server.DSN, server.Addr, addr, 1)), pgstore.Options{})
		}, func() {})
	})
	t.Run("Memcached", func(t *testing.T) {
		run(t, testserver.Memcached(t).Addr, func(addr string) stores.Store {
			return memcachestore.New(memcache.New(addr), memcachestore.Options{})
		}, func() {})
	})
}

func TestHandlersUseUpThePool(t *testing.T) {
	const pool, limit = 5, 30
	t.Run("PostgreSQL", func(t *testing.T) {
		server := migrated(t)
		var dbs []*sql.DB
		var instances []*core.Limiter
		for range 3 {
			db := server.DB()
			db.SetMaxOpenConns(pool)
			dbs, instances = append(dbs, db), append(instances, limiterOn(pgstore.New(db, pgstore.Options{}), limit))
		}
		assert.Equal(t, limit, offer(t, 150, 5*time.Millisecond, instances, func(i int) {
			_, err := dbs[i].Exec("SELECT pg_sleep(0.5)")
			assert.NoError(t, err)
		}))
	})
	t.Run("Redis", func(t *testing.T) {
		server := testserver.Redis(t)
		var clients []*redis.Client
		var instances []*core.Limiter
		for range 3 {
			client := redisAt(t, redis.Options{Addr: server.Addr, PoolSize: pool})
			clients, instances = append(clients, client), append(instances, limiterOn(redisstore.New(client, redisstore.Options{}), limit))
		}
		assert.Equal(t, limit, offer(t, 150, 5*time.Millisecond, instances, func(i int) {
			assert.ErrorIs(t, clients[i].Do(t.Context(), "BLPOP", "nothing", 0.5).Err(), redis.Nil)
		}))
	})
}

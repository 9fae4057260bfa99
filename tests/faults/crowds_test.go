package faults

import (
	"io"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/pgstore"
	"github.com/throttle/throttle/stores/redisstore"
	"github.com/throttle/throttle/tests/internal/shared"
)

// strict returns three instances on which any failure of the store shows as a 503.
func (s site) strict(config core.Config) (instances []*instance) {
	config.Outage = core.OutageRefuse
	config.StoreTimeout = patience
	for range 3 {
		instances = append(instances, newInstance(s.T, s.OpenDirect(), config))
	}
	return instances
}

func TestBurstAdmitsExactlyTheLimit(t *testing.T) {
	onEveryStore(t, func(s site) {
		for _, limit := range []core.Limit{
			core.FixedWindow(5, time.Hour), core.SlidingWindow(5, time.Hour), core.TokenBucket(5, time.Hour, 5),
		} {
			instances := s.strict(perUser(limit))
			assert.Equal(s, map[int]int{200: 5, 429: 195}, statuses("ann", 200, 1, instances...), "%v", limit)
		}
	})
}

func TestHotKeySeesNoError(t *testing.T) {
	onEveryStore(t, func(s site) {
		instances := s.strict(perUser(core.SlidingWindow(10_000, time.Hour)))
		assert.Equal(s, map[int]int{200: 64 * 25}, statuses("ann", 64, 25, instances...))
		assert.Equal(s, 10_000-64*25, instances[0].left("ann"))
	})
}

func TestRulesInOppositeOrders(t *testing.T) {
	onEveryStore(t, func(s site) {
		user := core.Rule{Name: "user", Key: core.Query("user"), Limit: core.FixedWindow(10_000, time.Hour)}
		all := core.Rule{Name: "all", Key: core.Global(), Limit: core.FixedWindow(10_000, time.Hour)}
		instances := slices.Concat(
			s.strict(core.Config{Rules: []core.Rule{user, all}}),
			s.strict(core.Config{Rules: []core.Rule{all, user}}))
		assert.Equal(s, map[int]int{200: 600}, statuses("ann", 12, 50, instances...))
		remaining := instances[0].get("ann").Header().Get("X-RateLimit-Remaining")
		assert.Equal(s, strconv.Itoa(10_000-601), remaining, "both orders name the same counters")
		assert.NotContains(s, s.Kind.Server(s.T).Output(), "deadlock detected")
	})
}

// In the tests below, a false outage would let more through, since an instance then counts by itself.

// Connecting and the first call take longer than a timeout together, but no round trip does.
func TestNewInstanceFarFromTheStore(t *testing.T) {
	onEveryStore(t, func(s site) {
		spend := func() {
			near := newInstance(s.T, s.OpenDirect(), perUser(core.FixedWindow(50, time.Hour)))
			require.True(s, near.charge(near.setUp, "tenant", 50).Allowed)
		}
		if s.Kind == shared.Redis { // it has to learn the script too
			server := testserver.Redis(s.T)
			s.Site = shared.Redis.SiteAt(s.T, server.Addr)
			spend()
			server.Do("SCRIPT", "FLUSH")
		} else {
			spend()
		}
		s.SetLatency(storeTimeout / 10)
		far := newInstance(s.T, s.Open(), perUser(core.FixedWindow(50, time.Hour)))
		var requests sync.WaitGroup
		for range 100 {
			requests.Go(func() { assert.Equal(s, 429, far.get("tenant").Code) })
			time.Sleep(10 * time.Millisecond)
		}
		requests.Wait()
		assert.Zero(s, far.failed.Load())
	})
}

func TestHandlersUseUpThePool(t *testing.T) {
	t.Parallel()
	const pool, limit = 5, 30
	// Each of these returns a store, and a way to take one connection from its pool.
	for kind, open := range map[*shared.Kind]func(site) (stores.Store, func() io.Closer){
		shared.PostgreSQL: func(s site) (stores.Store, func() io.Closer) {
			db := testserver.OpenPostgres(s.T, testserver.PostgresDSN(s.Addr))
			db.SetMaxOpenConns(pool)
			return pgstore.New(db, pgstore.Options{Prefix: s.Prefix()}), func() io.Closer {
				conn, err := db.Conn(s.Context())
				require.NoError(s, err)
				return conn
			}
		},
		shared.Redis: func(s site) (stores.Store, func() io.Closer) {
			client := redisClient(s.T, redis.Options{Addr: s.Addr, PoolSize: pool})
			return redisstore.New(client, redisstore.Options{Prefix: s.Prefix()}), func() io.Closer {
				conn := client.Conn()
				require.NoError(s, conn.Ping(s.Context()).Err())
				return conn
			}
		},
	} {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			s := site{t, kind.Site(t)}
			var instances []*instance
			var taken []io.Closer
			for range 3 {
				store, take := open(s)
				in := newInstance(t, store, perUser(core.FixedWindow(limit, time.Hour)))
				instances = append(instances, in.connected())
				for range pool {
					taken = append(taken, take())
				}
			}
			answers := make(chan map[int]int)
			go func() { answers <- statuses("tenant", 150, 1, instances...) }()
			time.Sleep(storeTimeout * 3 / 2)
			for _, conn := range taken {
				assert.NoError(t, conn.Close())
			}
			assert.Equal(t, map[int]int{200: limit, 429: 150 - limit}, <-answers)
			for _, in := range instances {
				assert.Zero(t, in.failed.Load())
			}
		})
	}
}

package shared

import (
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver that testserver asks for
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/pgstore"
	"github.com/throttle/throttle/stores/redisstore"
)

// A Kind is a server program and the store that uses it.
type Kind struct {
	Name string
	// Start starts a server that is the test's alone.
	Start func(testing.TB) *testserver.Process

	prepare func(t testing.TB, addr, prefix string)
	open    func(t testing.TB, addr, prefix string) stores.Store

	mu     sync.Mutex
	server *testserver.Process
}

// The kinds of shared store.
var (
	Redis      = &Kind{Name: "Redis", Start: startRedis, open: openRedis}
	PostgreSQL = &Kind{Name: "PostgreSQL", Start: startPostgres, prepare: migrate, open: openPostgres}
	Memcached  = &Kind{Name: "Memcached", Start: startMemcached, open: openMemcached}

	Kinds = []*Kind{Redis, PostgreSQL, Memcached}
)

func startRedis(t testing.TB) *testserver.Process { return testserver.Redis(t).Process }

func openRedis(t testing.TB, addr, prefix string) stores.Store {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { client.Close() })
	return redisstore.New(client, redisstore.Options{Prefix: prefix})
}

func startPostgres(t testing.TB) *testserver.Process {
	// Deadlocks are found early, or a store's own timeout would keep them out of the log.
	return testserver.Postgres(t, "-c", "max_connections=300", "-c", "deadlock_timeout=10ms").Process
}

func migrate(t testing.TB, addr, prefix string) {
	db := testserver.OpenPostgres(t, testserver.PostgresDSN(addr))
	defer db.Close()
	require.NoError(t, pgstore.New(db, pgstore.Options{Prefix: prefix}).Migrate(t.Context()))
}

func openPostgres(t testing.TB, addr, prefix string) stores.Store {
	return pgstore.New(testserver.OpenPostgres(t, testserver.PostgresDSN(addr)), pgstore.Options{Prefix: prefix})
}

func startMemcached(t testing.TB) *testserver.Process { return testserver.Memcached(t).Process }

func openMemcached(t testing.TB, addr, prefix string) stores.Store {
	client := memcache.New(addr)
	client.Timeout = time.Minute // the default of half a second would undercut a limiter's own timeout
	t.Cleanup(func() { client.Close() })
	return memcachestore.New(client, memcachestore.Options{Prefix: prefix})
}

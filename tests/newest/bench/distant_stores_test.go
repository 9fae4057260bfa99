package bench

import (
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/pgstore"
)

// compareDistantStores runs three rules on servers that are 1 ms away each way,
// with the default settings of each store and client.
func compareDistantStores(t testing.TB, s scale, r *report) {
	distant := func(addr string) string {
		proxy := testserver.NewProxy(t, addr)
		proxy.SetLatency(time.Millisecond)
		return proxy.Addr
	}
	cache := memcache.New(distant(testserver.Memcached(t).Addr))
	defer cache.Close()
	server := testserver.Postgres(t)
	database := pgstore.New(testserver.OpenPostgres(t, strings.Replace(server.DSN, server.Addr, distant(server.Addr), 1)), pgstore.Options{})
	require.NoError(t, database.Migrate(t.Context()))

	window := core.SlidingWindow(plenty, period)
	for _, each := range []struct {
		name  string
		store stores.Store
	}{{"Memcached", memcachestore.New(cache, memcachestore.Options{})}, {"PostgreSQL", database}} {
		contenders := []contender{{sliding, onStore(t, each.store, "three", window, window, window)}}
		for _, work := range []struct {
			name    string
			callers int
		}{{"256 callers", 256}, {"one caller", 1}} {
			result := loads(t, s, contenders, work.callers, peers(s.clients), func() float64 { return 0 })[sliding]
			r.add(row{work: each.name + " 1 ms away, three rules, " + work.name, contender: sliding, figure: result.String()})
		}
	}
}

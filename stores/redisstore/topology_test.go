package redisstore_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/redisstore"
	"github.com/throttle/throttle/stores/storetest"
)

// A topology starts servers, and returns those that take writes and a way to
// make clients.
type topology func(*testing.T) ([]*testredis.Server, func() redis.UniversalClient)

func single(t *testing.T) ([]*testredis.Server, func() redis.UniversalClient) {
	server := testredis.Start(t)
	return []*testredis.Server{server}, func() redis.UniversalClient { return server.Client() }
}

func sentinel(t *testing.T) ([]*testredis.Server, func() redis.UniversalClient) {
	s := testredis.StartSentinel(t)
	return []*testredis.Server{s.Master}, func() redis.UniversalClient { return s.Client() }
}

func cluster(t *testing.T) ([]*testredis.Server, func() redis.UniversalClient) {
	c := testredis.StartCluster(t)
	return c.Nodes, func() redis.UniversalClient { return c.Client() }
}

func ring(t *testing.T) ([]*testredis.Server, func() redis.UniversalClient) {
	r := testredis.StartRing(t)
	return r.Nodes, func() redis.UniversalClient { return r.Client() }
}

func wrapped(inner topology) topology {
	return func(t *testing.T) ([]*testredis.Server, func() redis.UniversalClient) {
		servers, connect := inner(t)
		return servers, func() redis.UniversalClient { return wrapper{connect()} }
	}
}

// clusterBehindOneAddress refuses scripts that span slots, as some hosts do.
func clusterBehindOneAddress(t *testing.T) ([]*testredis.Server, func() redis.UniversalClient) {
	server := testredis.Start(t, "--cluster-enabled", "yes")
	claim := []any{"CLUSTER", "ADDSLOTS"}
	for slot := range 16384 {
		claim = append(claim, slot)
	}
	server.Do(claim...)
	server.Await("CLUSTER INFO", "cluster_state:ok")
	return []*testredis.Server{server}, func() redis.UniversalClient { return server.Client() }
}

func TestEveryTopology(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]topology{
		"single": single, "sentinel": sentinel, "cluster": cluster, "ring": ring,
		"wrapped cluster": wrapped(cluster), "wrapped ring": wrapped(ring), "cluster behind one address": clusterBehindOneAddress,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers, connect := begin(t)
			client := connect()
			t.Run("keys spread and expire", func(t *testing.T) { keysSpreadAndExpire(t, client, servers) })
			t.Run("tenant and key", func(t *testing.T) { tenantAndKey(t, open(client), open(connect())) })
			t.Run("script flushed", func(t *testing.T) {
				store, id := open(client), newID()
				apply(t, store, charge(id, hundred))
				for _, server := range servers {
					server.Do("SCRIPT", "FLUSH")
				}
				assert.EqualValues(t, 98, apply(t, store, charge(id, hundred), charge(newID(), hundred)).Remaining)
			})
			t.Run("storetest", func(t *testing.T) {
				storetest.Run(t, func(*testing.T) stores.Store { return open(client) })
			})
			if name != "single" && name != "cluster" && name != "ring" {
				return // the others send the same scripts as one of these, by another way
			}
			t.Run("storetest with a clock", func(t *testing.T) {
				storetest.RunWithClock(t, func(_ *testing.T, now func() time.Time) stores.Store {
					return patient{open(client).Pin(now)}
				})
			})
		})
	}
}

func keysSpreadAndExpire(t *testing.T, client redis.UniversalClient, servers []*testredis.Server) {
	store := patient{redisstore.New(client, redisstore.Options{Prefix: "{app}"})}
	const rounds = 10
	written := 0
	for range rounds {
		for _, op := range []stores.Op{
			charge(newID(), hundred),
			charge(newID(), stores.SlidingWindow(5, time.Hour)),
			charge(newID(), stores.TokenBucket(1, time.Hour, 5)),
			charge(newID(), stores.Concurrent(5)),
			{ID: newID(), Verb: stores.Debit, Limit: stores.TokenBucket(1, time.Hour, 1), Cost: stores.MaxCount},
			{ID: newID(), Verb: stores.Debit, Limit: stores.CalendarDay(5, "UTC"), Cost: 1, Age: time.Microsecond},
			{ID: newID(), Verb: stores.Put, For: time.Hour},
		} {
			apply(t, store, op)
			written++
		}
	}
	for _, server := range servers {
		node := server.Client()
		keys := node.Keys(t.Context(), "*").Val()
		assert.NotEmpty(t, keys, "keys on %s", server.Addr)
		for _, key := range keys {
			assert.Positive(t, node.PTTL(t.Context(), key).Val(), "expiry of %s", key)
		}
		written -= len(keys)
	}
	assert.Zero(t, written, "keys that are missing")
}

func tenantAndKey(t *testing.T, instances ...patient) {
	two, ten := stores.SlidingWindow(2, time.Hour), stores.SlidingWindow(10, time.Hour)
	request := func(i int, tenant, key stores.ID) bool {
		ops := []stores.Op{charge(tenant, ten), charge(key, two)}
		return assert.NoError(t, instances[i%len(instances)].Apply(t.Context(), ops)) && ops[0].Result.Allowed && ops[1].Result.Allowed
	}

	tenant := newID()
	for keys := 1; keys <= 5; keys++ {
		key := newID()
		for i := range 4 {
			require.Equal(t, i < 2, request(i, tenant, key))
		}
		require.EqualValues(t, 10-2*keys, peek(t, instances[0], tenant, ten))
	}

	tenant = newID()
	var admitted atomic.Int64
	together(100, func(i int) {
		if request(i, tenant, newID()) {
			admitted.Add(1)
		}
	})
	assert.EqualValues(t, 10, admitted.Load())
}

func TestNodeNamesTheServerThatFailed(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]topology{"cluster": cluster, "ring": ring} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers, connect := begin(t)
			store := open(connect())
			lost, kept := idOn(t, store, servers[0]), idOn(t, store, servers[1])
			call := func(ops ...stores.Op) error { return store.Store.ApplyWithin(t.Context(), short, ops) }
			// A first call would wait longer.
			require.NoError(t, call(stores.Op{ID: lost, Verb: stores.Peek, Limit: hundred}))
			servers[0].Freeze()

			var failure *stores.NodeError
			require.ErrorAs(t, call(charge(lost, hundred)), &failure)
			assert.Equal(t, servers[0].Addr, failure.Node)
			require.ErrorAs(t, call(charge(lost, hundred), charge(kept, hundred)), &failure)
			assert.Equal(t, servers[0].Addr, failure.Node)
			assert.EqualValues(t, 99, apply(t, store, charge(kept, hundred)).Remaining)

			ops := []stores.Op{{ID: lost, Verb: stores.Reset}, {ID: kept, Verb: stores.Reset}}
			require.ErrorAs(t, call(ops...), &failure)
			assert.Zero(t, ops[0].Result.Now)
			assert.NotZero(t, ops[1].Result.Now, "a call without a charge fails in part")
		})
	}
}

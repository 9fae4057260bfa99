package redisstore_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/internal/testkit/testserver/process"
	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
	"github.com/throttle/throttle/stores"
)

func TestReshardingLosesNoCharge(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t)
	from, to := c.Nodes[0], c.Nodes[1]
	instances := []patient{open(c.Client()), open(wrapper{c.Client()})}
	moving, staying := idOn(t, instances[0], from), idOn(t, instances[0], c.Nodes[2])
	key, limit := instances[0].Key(moving), stores.FixedWindow(1_000_000, time.Hour)
	slot := from.Do("CLUSTER", "KEYSLOT", key)

	var sent, charged atomic.Int64
	stop := keepDoing(t, 8, func() {
		n := sent.Add(1)
		ops := []stores.Op{charge(moving, limit), charge(staying, limit)}[:1+n/2%2]
		if assert.NoError(t, instances[n%2].Apply(t.Context(), ops)) {
			charged.Add(1)
		}
	})
	underTraffic := func(server *testredis.Server, args ...any) {
		server.Do(args...)
		enough := sent.Load() + 40
		require.Eventually(t, func() bool { return sent.Load() > enough }, long, time.Millisecond)
	}
	source, target := from.Do("CLUSTER", "MYID"), to.Do("CLUSTER", "MYID")
	underTraffic(to, "CLUSTER", "SETSLOT", slot, "IMPORTING", source)
	underTraffic(from, "CLUSTER", "SETSLOT", slot, "MIGRATING", target)
	underTraffic(from, "MIGRATE", "127.0.0.1", port(to.Addr), key, 0, long.Milliseconds())
	to.Do("CLUSTER", "SETSLOT", slot, "NODE", target)
	underTraffic(from, "CLUSTER", "SETSLOT", slot, "NODE", target)
	require.Eventually(t, func() bool { return instances[0].Node(moving) == to.Addr }, long, 10*time.Millisecond)
	stop()

	assert.Equal(t, limit.N()-charged.Load(), peek(t, instances[0], moving, limit))
	assert.Contains(t, from.Do("INFO", "errorstats"), "errorstat_ASK")
}

func TestClusterFailoverIsFollowed(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*process.Process){
		"killed": (*process.Process).Kill,
		"frozen": (*process.Process).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testredis.StartCluster(t)
			master := c.Nodes[0]
			replica := c.AddReplica(master)
			client := c.Client()
			// A reload can hang on the frozen node. This client's never brings news.
			stale := fixedSlots(redis.ClusterNode{Addr: master.Addr}, redis.ClusterNode{Addr: replica.Addr})
			defer stale.Close()
			instances := []patient{open(client), open(stale)}
			id := idOn(t, instances[0], master)
			apply(t, instances[0], charge(id, hundred))
			replica.Await("DBSIZE", "1")
			require.Eventually(t, func() bool {
				client.ReloadState(t.Context())
				node, err := client.SlaveForKey(t.Context(), instances[0].Key(id))
				return err == nil && node.Options().Addr == replica.Addr
			}, long, 50*time.Millisecond)

			probe := func(store patient) bool {
				return store.Store.Apply(t.Context(), []stores.Op{{ID: id, Verb: stores.Peek, Limit: hundred}}) == nil
			}
			fail(master.Process)
			for _, store := range instances {
				require.Eventually(t, func() bool { return !probe(store) }, long, time.Millisecond)
				require.False(t, probe(store))
				require.Equal(t, port(master.Addr), port(store.Node(id)), "a replica is no master yet")
			}
			replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
			for i, store := range instances {
				require.Eventually(t, func() bool { return probe(store) }, long, 100*time.Millisecond)
				assert.Equal(t, port(replica.Addr), port(store.Node(id)))
				assert.EqualValues(t, 98-i, apply(t, store, charge(id, hundred)).Remaining)
			}
		})
	}
}

// fixedSlots returns a client that believes that all slots are on one master,
// the first of nodes.
func fixedSlots(nodes ...redis.ClusterNode) *redis.ClusterClient {
	return redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: nodes}}, nil
	}})
}

func TestColdClusterThatIsSilent(t *testing.T) {
	t.Parallel()
	servers, _ := clusterBehindOneAddress(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{servers[0].Addr}, ReadTimeout: -1})
	t.Cleanup(func() { client.Close() })
	servers[0].Freeze()
	store, id := open(client), newID()

	assert.Empty(t, store.Node(id))
	together(50, func(i int) {
		err := store.Store.Apply(t.Context(), []stores.Op{charge(id, hundred), charge(newID(), hundred)}[:1+i%2])
		var failure *stores.NodeError
		if assert.ErrorAs(t, err, &failure) {
			assert.Empty(t, failure.Node)
			assert.ErrorIs(t, err, deadline.ErrExceeded)
			assert.ErrorIs(t, err, stores.ErrNotSent)
		}
	})

	servers[0].Thaw()
	assert.EqualValues(t, 99, apply(t, store, charge(id, hundred)).Remaining)
	assert.Equal(t, servers[0].Addr, store.Node(id))
}

func TestRedirectToASilentNodeKeepsTheDeadline(t *testing.T) {
	t.Parallel()
	servers, connect := cluster(t)
	informed := open(connect())
	here, elsewhere := idOn(t, informed, servers[0]), idOn(t, informed, servers[1])
	client := redis.NewClusterClient(&redis.ClusterOptions{
		ReadTimeout: -1, // so only the store's own deadline can end the call
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: servers[0].Addr}}}}, nil
		},
	})
	defer client.Close()
	store := open(client)
	require.Eventually(t, func() bool {
		return store.Store.Apply(t.Context(), []stores.Op{charge(here, hundred)}) == nil
	}, long, time.Millisecond)
	awaitLoad(t, store, 0, 0)

	servers[1].Freeze()
	select {
	case err := <-start(t.Context(), store.Store, charge(elsewhere, hundred)):
		assert.ErrorIs(t, err, deadline.ErrExceeded)
	case <-time.After(long):
		t.Error("the call still waits for the silent node")
	}
}

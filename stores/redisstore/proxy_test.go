package redisstore_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver/faultproxy"
	"github.com/throttle/throttle/internal/testkit/testserver/process"
	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/redisstore"
)

// limitsHold sends a burst in which calls share trips, and then calls whose second
// counter is always the same. A counter that is split admits too many in either.
func limitsHold(t *testing.T, instances ...patient) {
	t.Helper()
	five, ids := stores.FixedWindow(5, time.Hour), make([]stores.ID, 10)
	for i := range ids {
		ids[i] = newID()
	}
	var admitted atomic.Int64
	request := func(i int, ops ...stores.Op) {
		if assert.NoError(t, instances[i%len(instances)].Apply(t.Context(), ops)) && ops[len(ops)-1].Result.Allowed {
			admitted.Add(1)
		}
	}
	together(200, func(i int) { request(i/len(ids), charge(ids[i%len(ids)], five)) })
	assert.EqualValues(t, 50, admitted.Swap(0), "in a burst")
	tenant := newID()
	for i := range 20 {
		request(i, charge(newID(), five), charge(tenant, five))
	}
	assert.EqualValues(t, 5, admitted.Load(), "with two rules")
}

func pair() []stores.Op { return []stores.Op{charge(newID(), hundred), charge(newID(), hundred)} }

func isProbe(command []string) bool {
	return keysOf(command) > 0 && strings.Contains(command[1], "marker")
}

func TestProxyThatShardsByTheFirstKey(t *testing.T) {
	t.Parallel()
	proxy := newStandIn(t, 3)
	proxy.answerWith(func(command []string) any {
		assert.False(t, keysOf(command) > 1 && !isProbe(command), "a script with two counters")
		return nil
	})
	limitsHold(t, open(proxy.client(t)), open(proxy.client(t)))
	keys := 0
	for _, shard := range proxy.clients {
		for _, key := range shard.Keys(t.Context(), "*").Val() {
			assert.Greater(t, shard.PTTL(t.Context(), key).Val(), time.Minute, "only counters are left")
			keys++
		}
	}
	assert.Equal(t, 10+5+1, keys)
}

func TestProxyThatGainsShards(t *testing.T) {
	t.Parallel()
	proxy := newStandIn(t, 3)
	proxy.shards.Store(1)
	old := open(proxy.client(t))
	limitsHold(t, old)
	require.False(t, old.Scattered())

	proxy.shards.Store(3)
	limitsHold(t, open(proxy.client(t))) // another instance teaches the new shards its script
	for range 40 {                       // one of these meets a new shard
		peek(t, old, newID(), hundred)
	}
	limitsHold(t, old)
	assert.True(t, old.Scattered())
}

func TestProxyThatIsFirstMetInAnOutage(t *testing.T) {
	t.Parallel()
	for name, commands := range map[string][2][]any{
		"full":      {{"CONFIG", "SET", "maxmemory", 1}, {"CONFIG", "SET", "maxmemory", 0}},
		"read-only": {{"REPLICAOF", "127.0.0.1", process.FreePort(t)}, {"REPLICAOF", "NO", "ONE"}},
	} {
		for _, shards := range []int{1, 2} {
			proxy := newStandIn(t, shards)
			store := open(proxy.client(t))
			for _, server := range proxy.servers {
				server.Do(commands[0]...)
			}
			require.ErrorIs(t, store.Apply(t.Context(), pair()), stores.ErrNotSent, name)
			for _, server := range proxy.servers {
				server.Do(commands[1]...)
			}
			limitsHold(t, store)
			assert.Equal(t, shards > 1, store.Scattered(), name)
		}
	}
}

func TestSilentServerLeavesTheQuestionOpen(t *testing.T) {
	t.Parallel()
	for _, shards := range []int{1, 2} {
		proxy := newStandIn(t, shards)
		link := faultproxy.New(t, proxy.addr)
		store, ops := open(clientOf(t, redis.Options{Addr: link.Addr})), pair()
		release := link.HoldReplies()
		require.ErrorIs(t, store.Store.ApplyWithin(t.Context(), 20*time.Millisecond, ops), stores.ErrNotSent)
		release()
		limitsHold(t, store)
		assert.Equal(t, shards > 1, store.Scattered())
		assert.EqualValues(t, 100, peek(t, store, ops[0].ID, hundred))
	}
}

func TestStuckProbeHoldsUpNobodyElse(t *testing.T) {
	t.Parallel()
	proxy := newStandIn(t, 1)
	var stuck atomic.Bool
	proxy.answerWith(func(command []string) any {
		if isProbe(command) && !stuck.Swap(true) {
			<-t.Context().Done()
		}
		return nil
	})
	store := open(proxy.client(t))
	first := start(t.Context(), store, pair()...)
	require.Eventually(t, stuck.Load, long, time.Millisecond)
	apply(t, store, pair()...)
	assert.Empty(t, first, "it is still stuck")
}

func TestEvictedMarkerIsNoSignOfAProxy(t *testing.T) {
	t.Parallel()
	proxy := newStandIn(t, 1)
	var steps atomic.Int64
	proxy.answerWith(func(command []string) any {
		if isProbe(command) && steps.Add(1) == 10 {
			proxy.clients[0].FlushAll(t.Context())
		}
		return nil
	})
	store := open(proxy.client(t))
	assert.EqualValues(t, 99, apply(t, store, pair()...).Remaining)
	limitsHold(t, store)
	assert.False(t, store.Scattered())
}

func TestHostThatRefusesKeysOfSeveralSlots(t *testing.T) {
	t.Parallel()
	const alibaba = "ERR eval/evalsha command keys must be in same slot"
	for reply, fromTheStart := range map[string]bool{alibaba: false, "CROSSSLOT Keys don't match": false, "ERR in other words": true} {
		proxy := newStandIn(t, 1)
		store := open(proxy.client(t))
		if !fromTheStart {
			apply(t, store, pair()...)
		}
		proxy.answerWith(func(command []string) any {
			if keysOf(command) > 1 {
				return errors.New(reply)
			}
			return nil
		})
		limitsHold(t, store)
	}
}

func TestPlainRedisIsProbedOnceWithinItsACL(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Do(documentedACL(t)[0]...)
	link := faultproxy.New(t, server.Addr)
	store := open(clientOf(t, redis.Options{Addr: link.Addr, Username: "throttle", Password: "password"}))
	apply(t, store, pair()...)
	assert.Equal(t, "2", server.Do("DBSIZE"))
	before := link.Count("eval")
	for range 10 {
		apply(t, store, pair()...)
	}
	assert.Equal(t, 10, link.Count("eval")-before)
}

func TestBehindProxyNeedsNoProbe(t *testing.T) {
	t.Parallel()
	proxy := newStandIn(t, 1)
	proxy.answerWith(func(command []string) any {
		assert.LessOrEqual(t, keysOf(command), 1)
		return nil
	})
	limitsHold(t, patient{redisstore.New(proxy.client(t), redisstore.Options{BehindProxy: true})})
}

func TestPlannedFailoverFailsNoCallOfAClientThatReadsReplicas(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t)
	master := c.Nodes[0]
	replica := c.AddReplica(master)
	var instances []patient
	for _, options := range []redis.ClusterOptions{{ReadOnly: true}, {RouteByLatency: true}, {ReadOnly: true}} {
		options.Addrs = []string{master.Addr}
		client := redis.NewClusterClient(&options)
		t.Cleanup(func() { client.Close() })
		instances = append(instances, open(client))
	}
	id, document := idOn(t, instances[0], master), idOn(t, instances[0], master)
	for _, store := range instances {
		apply(t, store, charge(id, hundred))
	}
	replica.Do("CLUSTER", "FAILOVER")
	master.Await("INFO replication", "role:slave", "master_link_status:up")
	for _, node := range c.Nodes {
		node.Await("CLUSTER NODES", "slave "+replica.Do("CLUSTER", "MYID"))
	}
	master.Do("CONFIG", "RESETSTAT")
	for i, store := range instances[:2] {
		assert.EqualValues(t, 96-i, apply(t, store, charge(id, hundred)).Remaining)
		assert.Equal(t, replica.Addr, store.Node(id))
	}
	assert.Regexp(t, `cmdstat_evalsha:.*failed_calls=[1-9]`, master.Do("INFO", "commandstats"), "the former master turned a write away")

	swapped, err := instances[2].SwapDocument(t.Context(), long, document, 0, stores.Document{Version: 1}, time.Minute)
	require.NoError(t, err)
	assert.True(t, swapped)
}

package redisstore_test

import (
	"regexp"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
	"github.com/throttle/throttle/stores"
)

var allSlots = stores.Concurrent(stores.MaxConcurrent)

// spill takes a lease that is too large for a new counter's list.
func spill(t *testing.T, store patient) stores.Op {
	op := stores.Op{ID: newID(), Limit: allSlots, Cost: 1000, Tag: 36}
	require.True(t, apply(t, store, op).Allowed)
	return op
}

func releaseOf(lease stores.Op) stores.Op {
	lease.Verb = stores.Refund
	return lease
}

func TestSpilledLeaseIsKnownOnlyToItsOwnInstance(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t).Client()
	store := open(client)
	lease := spill(t, store)
	assert.Equal(t, []string{store.Key(lease.ID)}, client.Keys(t.Context(), "*").Val())
	assert.EqualValues(t, 1000, apply(t, open(client), releaseOf(lease)).Used)
	assert.Zero(t, apply(t, store, releaseOf(lease)).Used)
	assert.Zero(t, client.DBSize(t.Context()).Val())
}

func TestSlotsSurviveAMoveInACluster(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t)
	from, to := c.Nodes[0], c.Nodes[1]
	store := open(c.Client())
	id := idOn(t, store, from)
	slot := from.Do("CLUSTER", "KEYSLOT", store.Key(id))

	var held []stores.Op
	var lastTag int64
	// Calls are made at once, and so share a few trips. One by one, they could outlast a lease.
	atOnce := func(ops []stores.Op) {
		var calls sync.WaitGroup
		for i := range ops {
			calls.Go(func() { assert.NoError(t, store.Apply(t.Context(), ops[i:i+1])) }) // it would start an outage
		}
		calls.Wait()
	}
	ask := func(tries int) {
		ops := make([]stores.Op, tries)
		for i := range ops {
			lastTag++
			ops[i] = stores.Op{ID: id, Limit: stores.Concurrent(200), Cost: 1, Tag: lastTag}
		}
		atOnce(ops)
		for _, op := range ops {
			if op.Result.Allowed {
				op.Result = stores.Result{}
				held = append(held, op)
			}
		}
	}
	// The newest lease has spilled, so renewing and ending it take its record.
	replaceNewest := func() {
		newest := held[len(held)-1]
		newest.Verb = stores.Debit
		require.EqualValues(t, len(held), apply(t, store, newest).Used)
		held = held[:len(held)-1]
		require.EqualValues(t, len(held), apply(t, store, releaseOf(newest)).Used)
		ask(1)
	}
	ask(190)

	source := from.Do("CLUSTER", "MYID")
	target := to.Do("CLUSTER", "MYID")
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", source)
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", target)
	ask(4)
	replaceNewest()
	from.Do("MIGRATE", "127.0.0.1", port(to.Addr), store.Key(id), 0, long.Milliseconds())
	ask(4)
	replaceNewest()
	ask(100)
	assert.Len(t, held, 200)

	to.Do("CLUSTER", "SETSLOT", slot, "NODE", target)
	from.Do("CLUSTER", "SETSLOT", slot, "NODE", target)
	replaceNewest()
	ask(10)
	assert.Len(t, held, 200)
	for i := range held {
		held[i] = releaseOf(held[i])
	}
	atOnce(held)
	assert.EqualValues(t, 200, peek(t, store, id, stores.Concurrent(200)))
	assert.Contains(t, from.Do("INFO", "errorstats"), "errorstat_ASK")
}

func TestRequestWritesLittleAmongManySlots(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t).Client()
	store, id := open(client), newID()
	slot := func(tag int) stores.Op { return stores.Op{ID: id, Limit: allSlots, Cost: 1, Tag: int64(tag)} }
	for first := 0; first < 9900; first += 100 {
		calls := make([][]stores.Op, 100)
		for i := range calls {
			calls[i] = []stores.Op{slot(first + i)}
		}
		require.NoError(t, store.ApplyBatch(calls...))
	}
	scripts := func() int {
		stats := client.Info(t.Context(), "commandstats").Val()
		calls := regexp.MustCompile(`cmdstat_evalsha:calls=(\d+)`).FindStringSubmatch(stats)
		count, err := strconv.Atoi(calls[1])
		require.NoError(t, err)
		return count
	}
	before := scripts()
	assert.EqualValues(t, 9901, apply(t, store, slot(9900)).Used)
	assert.EqualValues(t, 9900, apply(t, store, releaseOf(slot(9900))).Used)
	assert.Equal(t, 2, scripts()-before)
	assert.Less(t, client.StrLen(t.Context(), store.Key(id)).Val(), int64(2700))
}

package redisstore_test

import (
	"regexp"
	"strconv"
	"strings"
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

func TestLeaseHasItsOwnKeyUntilAnyInstanceEndsIt(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t).Client()
	store := open(client)
	lease := spill(t, store)
	key := "throttle:1:{" + store.Key(lease.ID) + "}:10"
	assert.Positive(t, client.PTTL(t.Context(), key).Val())
	assert.Zero(t, apply(t, open(client), releaseOf(lease)).Used)
	assert.Zero(t, client.DBSize(t.Context()).Val())
}

func TestDamagedLeaseFreesNothing(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t).Client()
	store := open(client)
	for _, value := range []string{"", "12", strings.Repeat("x", 36), "\x01\x00" + strings.Repeat("\xff", 34)} {
		lease := spill(t, store)
		key := store.LeaseKey(lease.ID, lease.Tag)
		require.NoError(t, client.Set(t.Context(), key, value, 0).Err())
		assert.EqualValues(t, 1000, apply(t, store, releaseOf(lease)).Used, "%q", value)
		assert.Zero(t, client.Exists(t.Context(), key).Val(), "%q", value)
	}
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
		calls := regexp.MustCompile(`cmdstat_evalsha:calls=(\d+)`).FindStringSubmatch(client.Info(t.Context(), "commandstats").Val())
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

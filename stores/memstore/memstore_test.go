package memstore_test

import (
	"encoding/binary"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
	"github.com/throttle/throttle/stores/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) stores.Store { return memstore.New(memstore.Options{}) })
}

func TestContractWithClock(t *testing.T) {
	storetest.RunWithClock(t, func(_ *testing.T, now func() time.Time) stores.Store {
		return memstore.NewWithClock(memstore.Options{}, now)
	})
}

// client charges numbered keys.
type client struct {
	t     testing.TB
	store *memstore.Store
	ops   [1]stores.Op
}

func newClient(t testing.TB, maxBytes int64) *client {
	return &client{t: t, store: memstore.New(memstore.Options{MaxBytes: maxBytes})}
}

func id(key int) (id stores.ID) {
	binary.LittleEndian.PutUint64(id[:], uint64(key))
	return id
}

func (c *client) try(verb stores.Verb, key int, limit stores.Limit, cost int64) (stores.Result, error) {
	c.ops[0] = stores.Op{ID: id(key), Verb: verb, Limit: limit, Cost: cost, Tag: int64(key) + 2}
	err := c.store.Apply(c.t.Context(), c.ops[:])
	return c.ops[0].Result, err
}

func (c *client) do(verb stores.Verb, key int, limit stores.Limit, cost int64) stores.Result {
	result, err := c.try(verb, key, limit, cost)
	if err != nil {
		c.t.Fatal(err)
	}
	return result
}

func (c *client) charge(key int, limit stores.Limit) bool {
	return c.do(stores.Charge, key, limit, 1).Allowed
}

func (c *client) used(key int, limit stores.Limit) int64 {
	return limit.Capacity() - c.do(stores.Peek, key, limit, 1).Remaining
}

// flood sends each of count new keys the given number of times.
func (c *client) flood(count, times int, limit stores.Limit) {
	for key := range count {
		for range times {
			c.charge(1_000_000+key, limit)
		}
	}
}

func heap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFloodFreesNoRefusedKey(t *testing.T) {
	t.Run("all exhausted", func(t *testing.T) { survivesFlood(t, 50_000, 1, stores.FixedWindow(1, 24*time.Hour)) })
	t.Run("all refused", func(t *testing.T) { survivesFlood(t, 50_000, 2, stores.FixedWindow(1, 24*time.Hour)) })
	t.Run("with several hits", func(t *testing.T) { survivesFlood(t, 20_000, 4, stores.SlidingWindow(5, time.Hour)) })
}

func survivesFlood(t *testing.T, keys, times int, floodLimit stores.Limit) {
	const maxBytes = 1 << 20
	before := heap()
	c, limit := newClient(t, maxBytes), stores.SlidingWindow(3, time.Hour)
	for range 4 {
		c.charge(1, limit)
	}
	c.flood(keys, times, floodLimit)

	assert.False(t, c.charge(1, limit), "the refused key is still refused")
	assert.LessOrEqual(t, heap()-before, int64(maxBytes))
	assert.NotZero(t, c.store.Stats().Evictions)
	admitted := 0
	for range 10 {
		if c.charge(2, limit) {
			admitted++
		}
	}
	assert.Equal(t, 3, admitted, "a new key has room to be counted")
}

func TestSmallestPartOfItsLimitGoesFirst(t *testing.T) {
	c := newClient(t, 256<<10)
	small, large := stores.FixedWindow(10, time.Hour), stores.FixedWindow(100_000, time.Hour)
	c.do(stores.Charge, 1, small, 5)
	c.do(stores.Charge, 2, large, 500)
	c.flood(20_000, 1, small)
	assert.EqualValues(t, 5, c.used(1, small), "half used outlasts a tenth")
	assert.Zero(t, c.used(2, large), "500 of 100,000 goes before 1 of 10")
}

func TestExhaustedKeysLeaveHalfToOthers(t *testing.T) {
	c, limit := newClient(t, 256<<10), stores.FixedWindow(100, time.Hour)
	for key := range 1000 {
		c.charge(key, limit)
	}
	c.flood(20_000, 2, stores.FixedWindow(1, time.Hour))
	for key := range 1000 {
		require.EqualValues(t, 1, c.used(key, limit))
	}
}

func TestNewKeysAreCountedToTheEndInAFullStore(t *testing.T) {
	c, limit := newClient(t, 256<<10), stores.FixedWindow(2, time.Hour)
	for key := 10; key < 30_000; key++ {
		require.True(t, c.do(stores.Charge, key, limit, 2).Allowed)
		require.True(t, key < 15 || !c.charge(key-5, limit), "key %d was dropped just after it was exhausted", key-5)
	}
}

func TestExpiredKeysGoBeforeLiveOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, 256<<10)
		for key := range 3000 {
			c.charge(key, stores.FixedWindow(1, time.Second))
		}
		time.Sleep(time.Second)
		c.flood(3000, 1, stores.FixedWindow(100, time.Hour))
		assert.Zero(t, c.store.Stats().Evictions)
	})
}

func TestLeasesAreNeverDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, limit := newClient(t, 128<<10), stores.Concurrent(1)
		held := 0
		for ; held < 100_000; held++ {
			if _, err := c.try(stores.Charge, held, limit, 1); err != nil {
				require.ErrorIs(t, err, stores.ErrBusy)
				break
			}
		}
		require.Greater(t, held, 100)
		c.flood(20_000, 2, stores.FixedWindow(1, time.Hour))
		for key := range held {
			require.EqualValues(t, 1, c.used(key, limit))
		}
		assert.LessOrEqual(t, c.store.Stats().Bytes, int64(128<<10))

		time.Sleep(time.Minute)
		assert.True(t, c.charge(held, limit), "lapsed leases give their share back")
	})
}

func TestCrowdedLeasesKeepToTheCap(t *testing.T) {
	store := memstore.New(memstore.Options{MaxBytes: 128 << 10})
	do := func(verb stores.Verb, tag int64) (used int64, err error) {
		ops := []stores.Op{{Verb: verb, Limit: stores.Concurrent(stores.MaxConcurrent), Cost: 1, Tag: tag}}
		err = store.Apply(t.Context(), ops)
		return ops[0].Result.Used, err
	}
	var held int64
	for ; held < stores.MaxConcurrent; held++ {
		if _, err := do(stores.Charge, held); err != nil {
			require.ErrorIs(t, err, stores.ErrBusy)
			break
		}
	}
	require.Greater(t, held, int64(500))
	assert.LessOrEqual(t, store.Stats().Bytes, int64(128<<10))
	for tag := range held {
		used, err := do(stores.Debit, tag)
		require.NoError(t, err, "a full store still renews")
		require.Equal(t, held, used)
	}
	for tag := range held {
		used, err := do(stores.Refund, tag)
		require.NoError(t, err)
		require.Equal(t, held-tag-1, used)
	}
}

func TestLargestConcurrentLimitFits(t *testing.T) {
	c, limit := newClient(t, 0), stores.Concurrent(stores.MaxConcurrent)
	for range stores.MaxConcurrent / 10 {
		require.True(t, c.do(stores.Charge, 1, limit, 10).Allowed)
	}
	assert.False(t, c.charge(1, limit))

	require.True(t, c.do(stores.Charge, 2, limit, stores.MaxConcurrent).Allowed)
	_, err := c.try(stores.Debit, 2, limit, stores.MaxConcurrent)
	assert.NoError(t, err, "one lease of that size can be renewed")
}

func TestAbandonedStoreIsCollected(t *testing.T) {
	before := heap()
	newClient(t, 0).flood(100_000, 1, stores.FixedWindow(5, 24*time.Hour))
	assert.Less(t, heap()-before, int64(1<<20))
}

package kvstore_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/kvstore"
)

func onSlots(verb stores.Verb, tag int, cost int64) []stores.Op {
	allSlots := stores.Concurrent(stores.MaxConcurrent)
	return []stores.Op{{ID: stores.ID{1}, Verb: verb, Limit: allSlots, Cost: cost, Tag: int64(tag)}}
}

func slotsUsed(t *testing.T, backend kvstore.Backend) int64 {
	ops := onSlots(stores.Peek, 0, 1)
	require.NoError(t, kvstore.New(backend).Apply(t.Context(), ops))
	return ops[0].Result.Used
}

// watched is a backend whose updates pass through a test.
type watched struct {
	*mapBackend
	oneID  bool
	update func(batch kvstore.Batch, update func() error) error
}

func (b watched) Capacity() kvstore.Capacity { return kvstore.Capacity{OneID: b.oneID, Updates: 8} }

func (b watched) Update(ctx context.Context, batch kvstore.Batch) error {
	return b.update(batch, func() error { return b.mapBackend.Update(ctx, batch) })
}

func TestManySlotsKeepUpdatesSmall(t *testing.T) {
	const held = 3000
	for _, oneID := range []bool{false, true} {
		values := newMapBackend(time.Now)
		backend := watched{values, oneID, func(batch kvstore.Batch, update func() error) error {
			assert.Len(t, batch.IDs, 1)
			return update()
		}}
		store := kvstore.New(backend)
		for _, verb := range []stores.Verb{stores.Charge, stores.Debit, stores.Refund} {
			var wg sync.WaitGroup
			for tag := range held {
				wg.Go(func() { assert.NoError(t, store.ApplyWithin(t.Context(), time.Minute, onSlots(verb, tag, 1))) })
			}
			wg.Wait()
			if verb != stores.Refund {
				assert.EqualValues(t, held, slotsUsed(t, values))
				assert.Less(t, len(values.values[stores.ID{1}]), 2000)
			}
		}
		assert.Empty(t, values.values, "nothing is left")
	}
}

func TestFailuresNeverFreeAnothersSlots(t *testing.T) {
	const cost = 400
	for _, oneID := range []bool{false, true} {
		var failEvery, updates atomic.Int64
		now := time.Now()
		values := newMapBackend(func() time.Time { return now })
		store := kvstore.New(watched{values, oneID, func(_ kvstore.Batch, update func() error) error {
			switch n := updates.Add(1); {
			case n%failEvery.Load() != 0:
				return update()
			case n%2 == 0:
				return errors.Join(update(), errors.New("the reply was lost"))
			default:
				return errors.New("the request was lost")
			}
		}})
		random := rand.New(rand.NewPCG(1, 2))
		for range 40 {
			now = now.Add(time.Minute)
			failEvery.Store(3 + random.Int64N(6))
			held := map[int]bool{}
			for range 60 {
				tag, verb := random.IntN(8), []stores.Verb{stores.Debit, stores.Refund}[random.IntN(2)]
				if err := store.ApplyWithin(t.Context(), time.Minute, onSlots(verb, tag, cost)); verb == stores.Refund {
					delete(held, tag)
				} else if err == nil {
					held[tag] = true
				}
				require.GreaterOrEqual(t, slotsUsed(t, values), int64(len(held)*cost))
			}
			now = now.Add(25 * time.Second)
			require.Zero(t, slotsUsed(t, values), "slots whose records were lost lapse")
		}
	}
}

func TestReleaseThatIsSentAgainFreesItsSlotsAtMostOnce(t *testing.T) {
	errLost := errors.New("lost")
	for _, c := range []struct {
		name             string
		changes, written bool
		err              error
		// left is what stays held of a lease of 300 and another's 1000 in the same cell.
		left int64
	}{
		{name: "no connection", err: errLost, left: 1000},
		{name: "a conflict", changes: true, err: kvstore.ErrConflict, left: 1000},
		{name: "a refused write", changes: true, err: stores.ErrNotSent, left: 1000},
		{name: "a lost reply", written: true, err: errLost, left: 1000},
		{name: "a lost write", changes: true, err: errLost, left: 1300},
	} {
		now := time.Now()
		values := newMapBackend(func() time.Time { return now })
		var failNext atomic.Bool
		store := kvstore.New(watched{values, true, func(batch kvstore.Batch, update func() error) error {
			if !failNext.Swap(false) {
				return update()
			}
			if c.written {
				assert.NoError(t, update())
			} else if c.changes {
				batch.Change(kvstore.Clock{Now: now}, [][]byte{values.values[batch.IDs[0]]})
			}
			return c.err
		}})
		apply := func(ops []stores.Op) error { return store.ApplyWithin(t.Context(), time.Minute, ops) }
		require.NoError(t, apply(onSlots(stores.Charge, 1, 1000)))
		require.NoError(t, apply(onSlots(stores.Charge, 2, 300)))
		failNext.Store(true)
		_ = apply(onSlots(stores.Refund, 2, 300))
		require.NoError(t, apply(onSlots(stores.Refund, 2, 300)))
		assert.Equal(t, c.left, slotsUsed(t, values), c.name)
	}
}

func TestPanicInABackendIsAnError(t *testing.T) {
	store := kvstore.New(watched{newMapBackend(time.Now), true, func(kvstore.Batch, func() error) error {
		panic("a bug in the backend")
	}})
	err := store.ApplyWithin(t.Context(), time.Minute, onSlots(stores.Charge, 0, 2000))
	assert.ErrorContains(t, err, "a bug in the backend")
}

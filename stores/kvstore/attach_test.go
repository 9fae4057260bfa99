package kvstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/attached"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/kvstore"
)

func TestOnlyASlidingWindowComesWithItsHits(t *testing.T) {
	now := time.Unix(1000, 0)
	store := kvstore.New(newMapBackend(func() time.Time { return now }))
	apply := func(verb stores.Verb, cost int64) stores.Result {
		ops := []stores.Op{
			{ID: stores.ID{1}, Verb: verb, Limit: stores.SlidingWindow(9, time.Minute), Cost: cost, Tag: 7},
			{ID: stores.ID{2}, Verb: verb, Limit: stores.FixedWindow(9, time.Minute), Cost: cost},
		}
		require.NoError(t, store.Apply(t.Context(), ops))
		assert.Nil(t, attached.Get(&ops[1].Result))
		return ops[0].Result
	}
	first := apply(stores.Charge, 2)
	now = now.Add(40 * time.Second)
	apply(stores.Charge, 3)
	now = now.Add(40 * time.Second)
	last := apply(stores.Peek, 1)

	want := &attached.Window{Now: 1000e6, Tag: 7, Hits: []attached.Hit{{At: 1000e6, Value: 2}}}
	assert.Equal(t, want, attached.Get(&first))
	want = &attached.Window{Now: 1080e6, Tag: 7, Hits: []attached.Hit{{At: 1040e6, Value: 3}}}
	assert.Equal(t, want, attached.Get(&last), "a hit that no longer counts is left out")
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		kept := last
		attached.Clear(&kept)
	}))
}

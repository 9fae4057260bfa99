package libraries

import (
	"context"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/redisstore"
	"github.com/throttle/throttle/stores/storetest"
)

func onMiniredis(t *testing.T) (*miniredis.Miniredis, *redisstore.Store) {
	server := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { client.Close() })
	return server, redisstore.New(client, redisstore.Options{})
}

// A clockedMiniredis has the suite's time, and a timeout that a loaded machine keeps.
type clockedMiniredis struct {
	server *miniredis.Miniredis
	store  *redisstore.Store
	now    func() time.Time
}

func (c clockedMiniredis) Apply(ctx context.Context, ops []stores.Op) error {
	c.server.SetTime(c.now())
	return c.store.ApplyWithin(ctx, time.Minute, ops)
}

func TestMiniredisPassesTheStoreSuite(t *testing.T) {
	t.Parallel()
	storetest.RunWithClock(t, func(t *testing.T, now func() time.Time) stores.Store {
		server, store := onMiniredis(t)
		return clockedMiniredis{server, store, now}
	})
}

func TestMiniredisEndsAWindowWithFastForward(t *testing.T) {
	t.Parallel()
	server, store := onMiniredis(t)
	config := core.Config{
		Name: "test", Store: store, StoreTimeout: time.Minute, Outage: core.OutageRefuse,
		Rules: []core.Rule{{Limit: core.SlidingWindow(2, time.Minute)}},
	}
	limiter := core.MustNew(config)
	allowed := func() bool {
		decision, err := limiter.Allow(t.Context(), "ann")
		require.NoError(t, err)
		return decision.Allowed
	}
	assert.Equal(t, []bool{true, true}, []bool{allowed(), allowed()})
	assert.Len(t, server.Keys(), 1)
	server.FastForward(time.Minute)
	assert.Equal(t, []bool{true, true, false}, []bool{allowed(), allowed(), allowed()})
}

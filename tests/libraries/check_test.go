package libraries

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
)

func TestCheckPassesMiniredisUntilItsClockIsOff(t *testing.T) {
	t.Parallel()
	server, store := onMiniredis(t)
	limiter := core.MustNew(core.Config{
		Name: "api", Store: store, StoreTimeout: time.Minute,
		Rules: []core.Rule{{Name: "hour", Limit: core.FixedWindow(5, time.Hour)}, {Name: "minute", Limit: core.FixedWindow(5, time.Minute)}},
	})
	unknown, err := limiter.Check(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"the eviction policy, since INFO doesn't give it"}, unknown)
	assert.Empty(t, server.Keys())

	decision, err := limiter.Allow(t.Context(), "192.0.2.1")
	require.NoError(t, err)
	assert.True(t, decision.Allowed)
	assert.Len(t, server.Keys(), 2, "the probe for a proxy leaves no key")

	server.SetTime(time.Now().Add(-time.Hour))
	_, err = limiter.Check(t.Context())
	require.ErrorIs(t, err, stores.ErrMisconfigured)
	assert.ErrorContains(t, err, "behind")
}

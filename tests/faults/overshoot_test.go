package faults

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

func TestOvershootKeepsItsBound(t *testing.T) {
	t.Parallel()
	const quota = 60
	for name, limit := range map[string]core.Limit{
		"sliding": core.SlidingWindow(quota, time.Hour), "fixed": core.FixedWindow(quota, time.Hour),
		"bucket": core.TokenBucket(1, time.Hour, quota),
	} {
		t.Run(name, func(t *testing.T) { onEveryStore(t, func(s site) { keepsItsBound(s, limit, quota) }) })
	}
}

func keepsItsBound(s site, limit core.Limit, quota int) {
	const instances, overshoot, callers, keys = 3, 5, 4, 3
	all := s.instances(instances, core.Rule{Limit: limit, Overshoot: overshoot})
	require.True(s, all[0].charge(all[0].setUp, "spent", quota).Allowed)
	for _, in := range all[1:] { // these haven't heard of that
		assert.True(s, in.charge(in.setUp, "spent", overshoot).Allowed)
		assert.False(s, in.charge(in.setUp, "spent", 1).Allowed)
	}

	var passed [keys]atomic.Int64
	var rush sync.WaitGroup
	for i := range instances * callers {
		rush.Go(func() {
			limiter := all[i%instances].setUp
			for j := range keys * quota {
				decision, err := limiter.Allow(s.Context(), fmt.Sprint(j%keys))
				if assert.NoError(s, err) && decision.Allowed {
					passed[j%keys].Add(1)
				}
			}
		})
	}
	rush.Wait()
	for _, in := range all {
		require.NoError(s, in.Flush(s.Context()))
	}
	for key := range keys {
		count := int(passed[key].Load())
		assert.GreaterOrEqual(s, count, quota)
		assert.LessOrEqual(s, count, quota+instances*overshoot)
		standing, err := all[0].setUp.Counter("", fmt.Sprint(key)).Peek(s.Context())
		require.NoError(s, err)
		assert.Equal(s, count, standing.Used, "the store has all that passed")
	}
}

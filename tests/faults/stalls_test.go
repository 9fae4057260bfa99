package faults

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

// month renews in no test.
func month(n int) core.Rule { return core.Rule{Limit: core.FixedWindow(n, 30*24*time.Hour)} }

func TestRefusalIsNotWrittenBack(t *testing.T) {
	onEveryStore(t, func(s site) {
		a, b := s.instance(month(1000)), s.instance(month(1000))
		settled, refunded := a.charge(a.setUp, "tenant", 500), a.charge(a.setUp, "tenant", 500)
		require.False(s, b.charge(b.setUp, "tenant", 1).Allowed)
		require.NoError(s, settled.Settle("", 10))
		require.NoError(s, refunded.Refund())
		s.stall(nothing, a, b)
		recovered(a, b)
		refusalsLapse()
		assert.True(s, b.charge(b.setUp, "tenant", 1).Allowed)
		assert.Equal(s, 989, a.left("tenant"))
	})
}

func TestOneResetIsEnough(t *testing.T) {
	onEveryStore(t, func(s site) {
		block := core.Block{For: 24 * time.Hour}
		all := s.instances(5, core.Rule{Limit: core.SlidingWindow(9, time.Hour), Block: block})
		all[0].charge(all[0].setUp, "key", 9)
		for _, in := range all {
			require.False(s, in.charge(in.setUp, "key", 1).Allowed)
		}
		require.NoError(s, all[0].setUp.Counter("", "key").Reset(s.Context()))
		s.stall(nothing, all...)
		recovered(all...)
		refusalsLapse()
		for _, in := range all {
			assert.True(s, in.charge(in.setUp, "key", 1).Allowed)
		}
	})
}

func TestUsedUpQuotaStaysUsedUp(t *testing.T) {
	onEveryStore(t, func(s site) {
		all := s.instances(4, month(400))
		all[0].charge(all[0].setUp, "tenant", 396)
		for _, in := range all {
			in.charge(in.setUp, "tenant", 1)
		}
		var passed []int
		s.stall(func() {
			for _, in := range all {
				passed = append(passed, in.admitted("tenant", 300))
			}
		}, all...)
		assert.Equal(s, []int{3, 2, 1, 0}, passed)
		recovered(all...)
		for _, in := range all {
			assert.False(s, in.charge(in.setUp, "tenant", 1).Allowed)
		}
	})
}

func TestStoreCountsWhatPassed(t *testing.T) {
	onEveryStore(t, func(s site) {
		const quota, callers, each = 100_000, 50, 100
		in := s.instance(month(quota))
		in.charge(in.setUp, "tenant", 1)
		var traffic sync.WaitGroup
		s.Stall()
		for range callers {
			traffic.Go(func() {
				for range each {
					decision, err := in.Allow(s.Context(), "tenant")
					assert.NoError(s, err)
					assert.True(s, decision.Allowed)
					time.Sleep(2 * time.Millisecond)
				}
			})
		}
		eventually(s.T, "the stall is noticed", in.isDown)
		s.Resume()
		traffic.Wait()
		recovered(in)
		counted := quota - 1 - in.left("tenant")
		assert.InDelta(s, callers*each, counted, float64(in.failed.Load()), "only a call that failed may be missing")
		assert.LessOrEqual(s, counted, callers*each)
	})
}

func TestReleasesAndSettlementsArrive(t *testing.T) {
	onEveryStore(t, func(s site) {
		in := s.instance(month(1000), core.Rule{Name: "slots", Limit: core.Concurrent(3)})
		slots := in.setUp.Counter("slots", "tenant")
		var held []core.Decision
		for range 3 {
			quota := in.Counter("", "tenant").WithCost(300)
			decision, err := in.Charge(s.Context(), quota, in.Counter("slots", "tenant"))
			require.NoError(s, err)
			held = append(held, decision)
		}
		finish := func(decision core.Decision) {
			assert.NoError(s, decision.Settle("", 10))
			decision.Release()
		}
		s.stall(func() { finish(held[0]) }, in)
		finish(held[1]) // the server is back, which the instance has yet to notice
		eventually(s.T, "the outage ends", func() bool { return !in.isDown() })
		finish(held[2])
		recovered(in)
		assert.Equal(s, 970, in.left("tenant"))
		free, err := slots.Peek(s.Context())
		require.NoError(s, err)
		assert.Equal(s, 3, free.Remaining)
	})
}

func TestNewWindowHasItsQuota(t *testing.T) {
	onEveryStore(t, func(s site) {
		const per = time.Second
		in := s.instance(core.Rule{Limit: core.FixedWindow(25, per)})
		in.charge(in.setUp, "key", 1)
		time.Sleep(per / 2)
		ends := in.charge(in.setUp, "key", 24).Quotas[0].Reset
		time.Sleep(time.Until(ends) + per/4)
		s.stall(func() { assert.Equal(s, 25, in.admitted("key", 25)) }, in)
	})
}

func TestLoweredBucketKeepsItsDebt(t *testing.T) {
	onEveryStore(t, func(s site) {
		in := s.instance(core.Rule{Limit: core.TokenBucket(10_000, time.Hour, 10_000)})
		in.charge(in.setUp, "tenant", 8000)
		lowered := in.setUp.Counter("", "tenant").WithLimit(core.TokenBucket(100, time.Hour, 100))
		decision, err := in.setUp.Charge(s.Context(), lowered)
		require.NoError(s, err)
		assert.InDelta(s, 48, decision.RetryAfter.Minutes(), 1)
	})
}

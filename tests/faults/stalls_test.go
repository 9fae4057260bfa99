package faults

import (
	"errors"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
)

var floodKeys = flag.Int("flood", 2000, "how many keys the flood of refusals has")

// month renews in no test.
func month(n int) core.Rule { return core.Rule{Limit: core.FixedWindow(n, 30*24*time.Hour)} }

// refusalsLapse waits until no instance answers from a cached refusal.
func refusalsLapse() { time.Sleep(time.Second) }

func TestStalls(t *testing.T) {
	t.Parallel()
	onEveryStore(t, map[string]func(site){
		"a refusal isn't written back":    refusalIsNotWrittenBack,
		"one reset is enough":             oneResetIsEnough,
		"a used-up quota stays used up":   usedUpQuotaStaysSo,
		"the store counts what passed":    storeCountsWhatPassed,
		"releases and settlements arrive": releasesAndSettlementsArrive,
		"a new window has its quota":      newWindowHasItsQuota,
		"a steady client is not refused":  steadyClientIsNotRefused,
		"a flood of refusals frees none":  floodFreesNobody,
		"a lowered bucket":                loweredBucket,
	})
}

func refusalIsNotWrittenBack(s site) {
	a, b := s.instance(month(1000)), s.instance(month(1000))
	settled, refunded := a.charge(a.setUp, "tenant", 500), a.charge(a.setUp, "tenant", 500)
	require.False(s, b.charge(b.setUp, "tenant", 1).Allowed)
	require.NoError(s, settled.Settle("", 10))
	require.NoError(s, refunded.Refund())
	s.stall(nothing, a, b)
	s.recovered(a, b)
	refusalsLapse()
	assert.True(s, b.charge(b.setUp, "tenant", 1).Allowed)
	assert.Equal(s, 989, a.left("tenant"))
}

func oneResetIsEnough(s site) {
	all := s.instances(5, core.Rule{Limit: core.SlidingWindow(9, time.Hour), Block: core.Block{For: 24 * time.Hour}})
	all[0].charge(all[0].setUp, "key", 9)
	for _, in := range all {
		require.False(s, in.charge(in.setUp, "key", 1).Allowed)
	}
	require.NoError(s, all[0].setUp.Counter("", "key").Reset(s.Context()))
	s.stall(nothing, all...)
	s.recovered(all...)
	refusalsLapse()
	for _, in := range all {
		assert.True(s, in.charge(in.setUp, "key", 1).Allowed)
	}
}

func usedUpQuotaStaysSo(s site) {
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
	s.recovered(all...)
	for _, in := range all {
		assert.False(s, in.charge(in.setUp, "tenant", 1).Allowed)
	}
}

func storeCountsWhatPassed(s site) {
	const quota, callers, each = 100_000, 50, 100
	in := s.instance(month(quota))
	in.charge(in.setUp, "tenant", 1)
	in.charge(in.Limiter, "warm", 0) // so that decisions meet the stall, and not the first read of the overrides
	var traffic sync.WaitGroup
	var passed atomic.Int64
	s.server.Freeze()
	for range callers {
		traffic.Go(func() {
			for range each {
				decision, err := in.Allow(s.Context(), "tenant")
				// A starved process may need over two seconds to be sure of the stall.
				if !errors.Is(err, stores.ErrBusy) && assert.NoError(s, err) && assert.True(s, decision.Allowed) {
					passed.Add(1)
				}
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	require.Eventually(s, func() bool { return len(in.Health().Down) > 0 }, time.Minute, time.Millisecond)
	time.Sleep(50 * time.Millisecond)
	s.server.Thaw()
	traffic.Wait()
	s.recovered(in)
	counted := quota - 1 - in.left("tenant")
	s.Logf("the store counts %d of %d, and %d calls failed", counted, passed.Load(), in.failed.Load())
	assert.InDelta(s, callers*each, passed.Load(), callers)
	assert.InDelta(s, passed.Load(), counted, float64(in.failed.Load()))
	assert.LessOrEqual(s, int64(counted), passed.Load())
}

func releasesAndSettlementsArrive(s site) {
	in := s.instance(month(1000), core.Rule{Name: "slots", Limit: core.Concurrent(3)})
	slots := in.setUp.Counter("slots", "tenant")
	var held []core.Decision
	for range 3 {
		decision, err := in.Charge(s.Context(), in.Counter("", "tenant").WithCost(300), in.Counter("slots", "tenant"))
		require.NoError(s, err)
		if held = append(held, decision); in.failed.Load() > 0 { // a loaded machine made a stall of its own
			s.name += "+" // too long a name ends the tries
			releasesAndSettlementsArrive(s)
			return
		}
	}
	finish := func(decision core.Decision) {
		assert.NoError(s, decision.Settle("", 10))
		decision.Release()
	}
	s.stall(func() { finish(held[0]) }, in)
	finish(held[1])
	time.Sleep(100 * time.Millisecond)
	finish(held[2])
	s.recovered(in)
	assert.Equal(s, 970, in.left("tenant"))
	free, err := slots.Peek(s.Context())
	require.NoError(s, err)
	assert.Equal(s, 3, free.Remaining)
}

func newWindowHasItsQuota(s site) {
	const per = time.Second
	in := s.instance(core.Rule{Limit: core.FixedWindow(25, per)})
	in.charge(in.setUp, "key", 1)
	time.Sleep(per / 2)
	ends := in.charge(in.setUp, "key", 24).Quotas[0].Reset
	time.Sleep(time.Until(ends) + per/4)
	s.stall(func() { assert.Equal(s, 25, in.admitted("key", 25)) }, in)
}

func steadyClientIsNotRefused(s site) {
	// A late charge is dated by its age, so it lands later by the time that its call
	// takes. The client's spare fifth of the window has to be longer than that.
	const n, per = 20, 2 * time.Second
	in := s.instance(core.Rule{Limit: core.SlidingWindow(n, per)})
	steady := func() {
		for range n + 2 {
			assert.Equal(s, 1, in.admitted("key", 1))
			time.Sleep(per * 5 / 4 / n)
		}
	}
	steady()
	s.stall(steady, in)
	steady()
}

func floodFreesNobody(s site) {
	in := s.instance(core.Rule{Limit: core.FixedWindow(1, time.Hour)})
	in.charge(in.setUp, "ours", 1)
	require.False(s, in.charge(in.setUp, "ours", 1).Allowed)
	var flood sync.WaitGroup
	for caller := range 200 {
		flood.Go(func() {
			for i := range *floodKeys / 200 {
				in.charge(in.setUp, fmt.Sprint(caller, "-", i), 1)
				in.charge(in.setUp, fmt.Sprint(caller, "-", i), 1)
			}
		})
	}
	flood.Wait()
	s.stall(func() { assert.Zero(s, in.admitted("ours", 20)) }, in)
}

func loweredBucket(s site) {
	in := s.instance(core.Rule{Limit: core.TokenBucket(10_000, time.Hour, 10_000)})
	in.charge(in.setUp, "tenant", 8000)
	decision, err := in.setUp.Charge(s.Context(), in.setUp.Counter("", "tenant").WithLimit(core.TokenBucket(100, time.Hour, 100)))
	require.NoError(s, err)
	assert.InDelta(s, 48, decision.RetryAfter.Minutes(), 1)
}

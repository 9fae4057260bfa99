package core_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/remote"
	"github.com/throttle/throttle/stores"
)

const trip = 2 * time.Millisecond

func overshooting(limit core.Limit, overshoot int) core.Config {
	return core.Config{Rules: []core.Rule{{Key: core.Query("user"), Limit: limit, Overshoot: overshoot}}}
}

// withTrips runs a test in virtual time, with a store that takes a trip to answer.
func withTrips(t *testing.T, test func(*testing.T, *remote.Store)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := remote.New(t)
		r.SlowDown(trip)
		test(t, r)
		r.Recover()
		time.Sleep(5 * time.Second) // for what is still on its way
	})
}

// warm returns an instance that has already looked for overrides.
func warm(r *remote.Store, config core.Config) *app {
	a := newInstance(r, config)
	nobody := a.Counter(config.Rules[0].Name, "nobody").WithLimit(core.FixedWindow(1, time.Second))
	_, _ = nobody.Peek(context.Background())
	return a
}

func eachQuota(t *testing.T, n int, test func(*testing.T, *remote.Store, core.Limit)) {
	for _, limit := range []core.Limit{
		core.SlidingWindow(n, time.Hour),
		core.FixedWindow(n, time.Hour),
		core.TokenBucket(1, time.Hour, n),
		core.CalendarMonth(n, "UTC"),
	} {
		t.Run(limit.String(), func(t *testing.T) {
			withTrips(t, func(t *testing.T, r *remote.Store) { test(t, r, limit) })
		})
	}
}

func TestOvershootWaitsOnlyPastItsAllowance(t *testing.T) {
	eachQuota(t, 100, func(t *testing.T, r *remote.Store, limit core.Limit) {
		a := warm(r, overshooting(limit, 10))
		assert.Zero(t, timed(func() { assert.Equal(t, 9, a.admitted("user=ann", 9)) }))
		assert.Zero(t, timed(func() { assert.Equal(t, "90", a.get("user=ann").Header()["X-Ratelimit-Remaining"][0]) }))
		assert.Zero(t, a.Health().Unsent, "nothing is amiss")
		assert.Equal(t, trip, timed(func() { assert.Equal(t, 1, a.admitted("user=ann", 1)) }), "one trip, and not two")
		assert.Equal(t, 89, a.left(t, "ann"))
		assert.Equal(t, trip, timed(func() { a.charge(t, a.Counter("", "bob").WithCost(11)) }))
	})
}

func TestAHotKeyIsLeftToTheStoreForAMoment(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		a := warm(r, overshooting(core.SlidingWindow(1000, time.Hour), 2))
		var crowd sync.WaitGroup
		for range 50 {
			crowd.Go(func() { a.get("user=ann") })
		}
		crowd.Wait()
		assert.Equal(t, 950, a.left(t, "ann"))
		assert.Equal(t, trip, timed(func() { a.get("user=ann") }))
		assert.Zero(t, timed(func() { a.get("user=bob") }))
		time.Sleep(50 * time.Millisecond)
		assert.Zero(t, timed(func() { a.get("user=ann") }))
	})
}

func TestOneInstanceTakingTurnsIsExact(t *testing.T) {
	eachQuota(t, 20, func(t *testing.T, r *remote.Store, limit core.Limit) {
		for _, overshoot := range []int{1, 3, 20, 1000} {
			a := warm(r, overshooting(limit, overshoot))
			assert.Equal(t, 20, a.admitted(fmt.Sprint("user=", overshoot), 60), overshoot)
		}
	})
}

func TestOvershootSharesItsCalls(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		a := warm(r, overshooting(core.SlidingWindow(100, time.Hour), 50))
		before := r.Calls()
		for i := range 1000 {
			a.get(fmt.Sprint("user=", i%200))
		}
		require.NoError(t, a.Flush(t.Context()))
		assert.Equal(t, 2, r.Calls()-before)
		assert.Equal(t, 95, a.left(t, "199"))
	})
}

func TestOvershootHearsOfOtherInstances(t *testing.T) {
	eachQuota(t, 100, func(t *testing.T, r *remote.Store, limit core.Limit) {
		a, other := warm(r, overshooting(limit, 5)), warm(r, overshooting(limit, 0))
		assert.Equal(t, 1, a.admitted("user=ann", 1))
		time.Sleep(time.Second)
		assert.Equal(t, 99, other.admitted("user=ann", 200))
		assert.Equal(t, 5, a.admitted("user=ann", 200))
		require.NoError(t, a.Flush(t.Context()))
		standing, err := other.Counter("", "ann").Peek(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 105, standing.Used, "the excess counts, also in a bucket")

		require.NoError(t, other.Counter("", "ann").Reset(t.Context()))
		time.Sleep(time.Second)
		assert.Equal(t, 50, a.admitted("user=ann", 50))

		// A key that always has a charge waiting hears of a reset too.
		require.NoError(t, a.Flush(t.Context()))
		require.NoError(t, other.Counter("", "ann").Reset(t.Context()))
		for range 29 {
			a.get("user=ann")
			time.Sleep(trip * 2 / 3)
		}
		assert.Equal(t, 70, a.charge(t, a.Counter("", "ann")).Quotas[0].Remaining)
	})
}

// Quota that comes back is where each instance could take the same room for its own.
func TestOvershootHoldsWhileQuotaComesBack(t *testing.T) {
	const instances, overshoot, n, periods = 4, 3, 100, 5
	for _, c := range []struct {
		limit core.Limit
		most  int
	}{
		{core.SlidingWindow(n, time.Second), periods * (n + instances*overshoot)},
		{core.FixedWindow(n, time.Second), periods * (n + instances*overshoot)},
		{core.TokenBucket(n, time.Second, 20), 20 + periods*n + instances*overshoot},
	} {
		withTrips(t, func(t *testing.T, r *remote.Store) {
			var apps [instances]*app
			for i := range apps {
				apps[i] = warm(r, overshooting(c.limit, overshoot))
			}
			var passed [instances]int
			var callers sync.WaitGroup
			end := time.Now().Add(periods*time.Second - 10*trip)
			for i, a := range apps {
				callers.Go(func() {
					for ; time.Now().Before(end); time.Sleep(3 * time.Millisecond) {
						passed[i] += a.admitted("user=ann", 1)
					}
				})
			}
			callers.Wait()
			total := passed[0] + passed[1] + passed[2] + passed[3]
			assert.LessOrEqual(t, total, c.most, c.limit)
			assert.GreaterOrEqual(t, total, periods*n, c.limit)
		})
	}
}

func TestOvershootLeavesAKeyThatWasFullToTheStore(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		limit := core.SlidingWindow(100, time.Minute)
		a, other := warm(r, overshooting(limit, 2)), warm(r, overshooting(limit, 0))
		other.charge(t, other.Counter("", "ann").WithCost(100))
		passed := 0
		for range 11 {
			passed += a.admitted("user=ann", 1)
			time.Sleep(5 * time.Second)
		}
		assert.Equal(t, 1, passed)
	})
}

func TestOvershootRefusesNobodyWhoKeepsToTheLimit(t *testing.T) {
	for _, limit := range []core.Limit{
		core.FixedWindow(10, 100*time.Millisecond),
		core.SlidingWindow(10, 100*time.Millisecond),
		core.TokenBucket(10, 100*time.Millisecond, 3),
	} {
		withTrips(t, func(t *testing.T, r *remote.Store) {
			a, b := warm(r, overshooting(limit, 100)), warm(r, overshooting(limit, 100))
			for i := range 500 {
				require.Equal(t, 1, []*app{a, b}[i/7%2].admitted("user=ann", 1), "%v, request %d", limit, i)
				time.Sleep(11 * time.Millisecond)
			}
		})
	}
}

func TestAChargeAtTheEndOfAWindowStaysInIt(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		a := warm(r, overshooting(core.FixedWindow(10, time.Second), 10))
		other := warm(r, overshooting(core.FixedWindow(10, time.Second), 0))
		a.get("user=ann")
		time.Sleep(time.Second - 10*trip)
		assert.Equal(t, 3, a.admitted("user=ann", 3))
		assert.Equal(t, 6, other.left(t, "ann"))
		time.Sleep(10 * trip)
		assert.Equal(t, 10, a.admitted("user=ann", 20))
	})
}

func TestOvershootSettlesAndRefunds(t *testing.T) {
	eachQuota(t, 100, func(t *testing.T, r *remote.Store, limit core.Limit) {
		a := warm(r, overshooting(limit, 50))
		for name, pause := range map[string]time.Duration{
			"waiting": 0, "on its way": 11 * time.Millisecond, "sent": time.Second,
		} {
			for _, cost := range []int{0, 2, 9} {
				user := fmt.Sprint(name, cost)
				a.charge(t, a.Counter("", user))
				decision := a.charge(t, a.Counter("", user).WithCost(5))
				time.Sleep(pause)
				require.NoError(t, decision.Settle("", cost))
				assert.Equal(t, 99-cost, a.left(t, user), user)
				require.NoError(t, decision.Refund())
				assert.Equal(t, 99, a.left(t, user), user)
				assert.Equal(t, 99, a.admitted("user="+url.QueryEscape(user), 110), user)
			}
		}
	})
}

func TestResetAlsoForgetsTrailingCharges(t *testing.T) {
	eachQuota(t, 10, func(t *testing.T, r *remote.Store, limit core.Limit) {
		a := warm(r, overshooting(limit, 10))
		a.admitted("user=ann", 3)
		require.NoError(t, a.Counter("", "ann").Reset(t.Context()))
		time.Sleep(time.Second)
		assert.Equal(t, 10, a.admitted("user=ann", 20))
	})
}

func TestWhatOvershootLeavesToTheStore(t *testing.T) {
	quota := core.SlidingWindow(5, time.Hour)
	ahead := core.Rule{Name: "ahead", Limit: quota, Overshoot: 5}
	for name, rules := range map[string][]core.Rule{
		"another rule": {ahead, {Limit: quota}},
		"a shadow":     {ahead, {Limit: quota, Shadow: true}},
		"no cost":      {{Limit: quota, Overshoot: 5, Cost: func(core.Request) (int, error) { return 0, nil }}},
		"slots": {{Overshoot: 5, LimitFunc: func(core.Request) (core.Limit, error) {
			return core.Concurrent(5), nil
		}}},
	} {
		withTrips(t, func(t *testing.T, r *remote.Store) {
			assert.Equal(t, 1, warm(r, core.Config{Rules: rules}).admitted("", 1), name)
			assert.Len(t, r.Charges(), 1, name)
		})
	}
}

func TestOvershootChargesAllRulesOrNone(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		a := warm(r, core.Config{Rules: []core.Rule{
			{Key: core.Query("user"), Limit: core.SlidingWindow(10, time.Hour), Overshoot: 10},
			{Name: "all", Key: core.Global(), Limit: core.FixedWindow(3, time.Hour), Overshoot: 10},
			{Name: "trial", Key: core.Global(), Limit: core.FixedWindow(2, time.Hour), Overshoot: 10, Shadow: true},
		}})
		assert.Zero(t, timed(func() { a.admitted("user=ann", 2) }))
		assert.Equal(t, 1, a.admitted("user=ann", 5))
		assert.Equal(t, 7, a.left(t, "ann"))
	})
}

func TestOvershootFollowsOverridesAndUpdates(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		a := warm(r, overshooting(core.SlidingWindow(10, time.Hour), 10))
		ann := a.Counter("", "ann")
		a.admitted("user=ann", 2)
		require.NoError(t, ann.SetOverride(t.Context(), core.Override{Limit: core.SlidingWindow(4, time.Hour)}))
		assert.Equal(t, 2, a.admitted("user=ann", 10))
		require.NoError(t, ann.SetOverride(t.Context(), core.Override{Ban: true}))
		assert.Zero(t, a.admitted("user=ann", 10))
		require.NoError(t, ann.ClearOverride(t.Context()))
		assert.Equal(t, 2, a.admitted("user=ann", 2))

		require.NoError(t, a.Update(overshooting(core.SlidingWindow(8, time.Hour), 0)))
		assert.Equal(t, 2, a.admitted("user=ann", 10))
		assert.Equal(t, trip, timed(func() { a.get("user=bob") }))
	})
}

func TestOvershootInAnOutage(t *testing.T) {
	for mode, c := range map[core.Outage]struct{ passed, status, left int }{
		core.OutageFallBack: {20, http.StatusTooManyRequests, 0},
		core.OutageRefuse:   {5, http.StatusServiceUnavailable, 15},
		core.OutageAdmit:    {50, http.StatusOK, 15},
	} {
		withTrips(t, func(t *testing.T, r *remote.Store) {
			config := overshooting(core.SlidingWindow(20, time.Hour), 5)
			config.Outage = mode
			a := warm(r, config)
			r.SetFault(func(context.Context, []stores.Op) error { time.Sleep(trip); return remote.ErrRefused })
			assert.Equal(t, c.passed, a.admitted("user=ann", 50), mode)
			assert.Equal(t, c.status, a.get("user=ann").Code, mode)
			if mode == core.OutageRefuse {
				assert.Zero(t, a.admitted("user=bob", 1), "a known outage gives a new key no allowance")
			}
			time.Sleep(time.Second)
			assert.Positive(t, a.Health().Unsent, mode)
			r.Recover()
			require.NoError(t, a.Flush(t.Context()))
			assert.Equal(t, c.left, a.left(t, "ann"), mode)
		})
	}
}

func TestOvershootKnowsOthersHitsInAnOutage(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		limit := core.SlidingWindow(100, time.Minute)
		a, other := warm(r, overshooting(limit, 5)), warm(r, overshooting(limit, 0))
		passed := 0
		for second := range 120 {
			switch {
			case second < 60:
				passed += other.admitted("user=ann", 1)
			case second == 61:
				r.FailWith(remote.ErrRefused)
				fallthrough
			default:
				passed += a.admitted("user=ann", 1)
			}
			time.Sleep(time.Second)
		}
		assert.Equal(t, 120, passed)
	})
}

func TestARefundThatWasNeverSentIsNoAnswer(t *testing.T) {
	for _, cost := range []int{1, 6} { // which trails, or goes to the store
		withTrips(t, func(t *testing.T, r *remote.Store) {
			limit := core.SlidingWindow(60, time.Minute)
			a, other := warm(r, overshooting(limit, 5)), warm(r, overshooting(limit, 0))
			a.get("user=ann")
			for range 50 {
				time.Sleep(time.Second)
				other.get("user=ann")
			}
			require.NoError(t, a.charge(t, a.Counter("", "ann")).Refund())
			a.charge(t, a.Counter("", "ann").WithCost(cost))
			time.Sleep(10 * time.Second)
			r.FailWith(remote.ErrRefused)
			for i := range 40 {
				require.Equal(t, 1, a.admitted("user=ann", 1), "cost %d, request %d", cost, i)
				time.Sleep(time.Second)
			}
		})
	}
}

func TestATrailingChargeThatMayHaveRunIsReportedAndNotRepeated(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		a := warm(r, overshooting(core.SlidingWindow(20, time.Hour), 5))
		r.FailWith(errors.New("connection reset"))
		decision := a.charge(t, a.Counter("", "ann"))
		require.ErrorContains(t, a.Flush(t.Context()), "may have missed 1")
		require.Error(t, decision.Refund())
		assert.NotEmpty(t, a.Health().Down)
		r.Recover()
		time.Sleep(time.Second)
		assert.Equal(t, 20, a.left(t, "ann"))
	})
}

func TestAFullJournalSendsRequestsToTheStore(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		config := overshooting(core.SlidingWindow(20, time.Hour), 10)
		config.FallbackMaxBytes = 128 << 10 // for 64 entries
		a := warm(r, config)
		for i := range 200 {
			assert.Equal(t, 2, a.admitted(fmt.Sprint("user=", i), 2))
		}
		require.NoError(t, a.Flush(t.Context()))
		assert.NotEmpty(t, r.Charges())
		for i := range 200 {
			assert.Equal(t, 18, a.left(t, fmt.Sprint(i)))
		}
	})
}

func TestFlushEndsUnderTraffic(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		config := overshooting(core.SlidingWindow(1000, time.Hour), 100)
		a, other := warm(r, config), warm(r, config)
		var traffic sync.WaitGroup
		traffic.Go(func() {
			for i := range 1000 {
				a.get(fmt.Sprint("user=", i%3))
				time.Sleep(trip / 3)
			}
		})
		a.get("user=ann")
		assert.Less(t, timed(func() { require.NoError(t, a.Flush(t.Context())) }), 50*time.Millisecond)
		assert.Equal(t, 999, other.left(t, "ann"))
		traffic.Wait()
	})
}

func TestWaitersPassUnderOvershoot(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		a := warm(r, overshooting(core.SlidingWindow(5, time.Second), 5))
		took := timed(func() {
			for range 15 {
				_, err := a.Wait(t.Context(), "ann")
				require.NoError(t, err)
			}
		})
		assert.InDelta(t, 2, took.Seconds(), 0.1)
	})
}

func TestOvershootChangesNothingInMemory(t *testing.T) {
	a := newApp(overshooting(core.SlidingWindow(5, time.Hour), 100))
	assert.Equal(t, 5, a.admitted("user=ann", 10))
	assert.NoError(t, a.Flush(t.Context()))
}

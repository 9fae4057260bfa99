package core_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/remote"
	"github.com/throttle/throttle/stores"
)

func farInstance(t *testing.T, limit core.Limit, test func(t *testing.T, store *remote.Store, a *app)) {
	synctest.Test(t, func(t *testing.T) {
		store := remote.New(t)
		test(t, store, newApp(core.Config{Store: remote.NewLink(store, 5*time.Millisecond), Rules: byUser(limit)}))
	})
}

// steadily calls request every 4 ms on a goroutine of its own, and waits for all.
func steadily(times int, request func(i int)) {
	var all sync.WaitGroup
	for i := range times {
		all.Go(func() { request(i) })
		time.Sleep(4 * time.Millisecond)
	}
	all.Wait()
}

func TestHotKeyNeverWaitsForItsRequestsInFlight(t *testing.T) {
	for _, limit := range []core.Limit{
		core.SlidingWindow(1e8, time.Hour), core.TokenBucket(1e5, time.Hour, 1e5), core.Concurrent(5000),
	} {
		farInstance(t, limit, func(t *testing.T, store *remote.Store, a *app) {
			steadily(1000, func(i int) {
				if i == 500 {
					store.Stall(300 * time.Millisecond)
				}
				start := time.Now()
				decision := a.charge(t, a.Counter("", "u").WithCost(2))
				assert.Less(t, time.Since(start), 400*time.Millisecond, limit)
				time.Sleep(1500 * time.Millisecond)
				_ = errors.Join(decision.Settle("", 3), decision.Settle("", 1)) // a few meet the stall
				decision.Release()
			})
		})
	}
}

func TestRequestsDoNotGatherBehindAReplay(t *testing.T) {
	const n, per, trip = 50, 250 * time.Millisecond, 10 * time.Millisecond
	for _, limit := range []core.Limit{
		core.SlidingWindow(n, per), core.FixedWindow(n, per), core.TokenBucket(n, per, n),
	} {
		for outage := per; outage < 3*per; outage += per / 7 {
			farInstance(t, limit, func(t *testing.T, store *remote.Store, a *app) {
				time.AfterFunc(per, func() { store.FailWith(remote.ErrRefused) })
				time.AfterFunc(per+outage, store.Recover)
				var all sync.WaitGroup
				for range 6 * n {
					all.Go(func() {
						start := time.Now()
						assert.Equal(t, 200, a.get("user=u").Code, "%v after an outage of %v", limit, outage)
						assert.LessOrEqual(t, time.Since(start), 3*trip, "%v after an outage of %v", limit, outage)
					})
					time.Sleep(per * 5 / 4 / n)
				}
				all.Wait()
			})
		}
	}
}

func TestViewKeepsItsHitsThroughAReplay(t *testing.T) {
	farInstance(t, core.SlidingWindow(20, time.Minute), func(t *testing.T, store *remote.Store, a *app) {
		store.FailWith(remote.ErrRefused)
		for range 20 {
			require.Equal(t, 1, a.admitted("user=u", 1))
			time.Sleep(2 * time.Second)
		}
		store.Recover()
		require.NoError(t, a.Flush(t.Context()))
		store.FailWith(remote.ErrRefused)
		assert.Zero(t, a.admitted("user=u", 9))
		time.Sleep(25 * time.Second)
		assert.Equal(t, 3, a.admitted("user=u", 9))
	})
}

func TestViewRefundsAChargeFromAnEarlierOutage(t *testing.T) {
	eachAlgorithm(t, 10, time.Hour, func(t *testing.T, store *remote.Store, a, b *app) {
		require.Equal(t, 1, b.admitted("user=u", 1))
		store.FailWith(remote.ErrRefused)
		reserved := a.charge(t, a.Counter("", "u").WithCost(5))
		store.Recover()
		require.NoError(t, a.Flush(t.Context()))
		store.FailWith(remote.ErrRefused)
		require.NoError(t, reserved.Refund())
		assert.Equal(t, 9, a.admitted("user=u", 20))
	})
}

func TestOthersRefundsMakeNoHitSeemYounger(t *testing.T) {
	config := core.Config{Rules: byUser(core.SlidingWindow(20, time.Minute))}
	twoInstances(t, config, func(t *testing.T, store *remote.Store, a, b *app) {
		require.Equal(t, 10, a.admitted("user=u", 10))
		time.Sleep(50 * time.Second)
		require.Equal(t, 1, a.admitted("user=u", 1))
		reserved := b.charge(t, b.Counter("", "u").WithCost(7))
		require.Equal(t, 1, a.admitted("user=u", 1))
		require.NoError(t, reserved.Refund())
		require.Equal(t, 1, a.admitted("user=u", 1))
		store.FailWith(remote.ErrRefused)
		time.Sleep(11 * time.Second)
		assert.Equal(t, 17, a.admitted("user=u", 20))
	})
}

func TestViewFollowsAHotKeyThatIsSettled(t *testing.T) {
	farInstance(t, core.CalendarMonth(5000, "UTC"), func(t *testing.T, store *remote.Store, a *app) {
		var used atomic.Int64
		steadily(1000, func(i int) {
			if i == 450 {
				store.FailWith(remote.ErrRefused)
			}
			if decision := a.charge(t, a.Counter("", "u").WithCost(11)); decision.Allowed {
				used.Add(10)
				time.Sleep(50 * time.Millisecond)
				assert.NoError(t, decision.Settle("", 10))
			}
		})
		assert.InDelta(t, 5000, used.Load(), 30, "give or take the three calls that are on their way")
	})
}

func TestBucketGetsWhatItsRefillHasNotCovered(t *testing.T) {
	for name, c := range map[string]struct {
		outage func(t *testing.T, a *app, reserved core.Decision)
		left   int
	}{
		"estimates that are settled upwards": {func(t *testing.T, a *app, _ core.Decision) {
			for range 90 { // just what the bucket earns
				time.Sleep(time.Second)
				require.NoError(t, a.charge(t, a.Counter("", "u").WithCost(5)).Settle("", 10))
			}
		}, 310},
		"a refund of an earlier charge": {func(t *testing.T, a *app, reserved core.Decision) {
			require.True(t, a.charge(t, a.Counter("", "u").WithCost(300)).Allowed)
			require.NoError(t, reserved.Refund())
			time.Sleep(20 * time.Second)
		}, 510},
	} {
		config := core.Config{Rules: byUser(core.TokenBucket(600, time.Minute, 600))}
		twoInstances(t, config, func(t *testing.T, store *remote.Store, a, b *app) {
			reserved := a.charge(t, a.Counter("", "u").WithCost(300))
			store.FailWith(remote.ErrRefused)
			c.outage(t, a, reserved)
			store.Recover()
			time.Sleep(time.Second)
			assert.InDelta(t, c.left, b.left(t, "u"), 1, name)
		})
	}
}

func TestFixedWindowThatOpensInAnOutageCountsItAll(t *testing.T) {
	config := core.Config{Rules: byUser(core.FixedWindow(100, 24*time.Hour))}
	twoInstances(t, config, func(t *testing.T, store *remote.Store, a, b *app) {
		store.Stall(300 * time.Millisecond) // the call that times out opens the window afterwards
		passed := a.admitted("user=u", 150)
		time.Sleep(2 * time.Second)
		assert.Equal(t, 100, passed+a.admitted("user=u", 150))

		store.FailWith(remote.ErrRefused)
		for range 20 {
			require.Equal(t, 2, a.admitted("user=v", 1)+b.admitted("user=v", 1))
			time.Sleep(time.Minute)
		}
		store.Recover()
		time.Sleep(time.Second)
		require.Equal(t, 60, a.admitted("user=v", 99))
		assert.Equal(t, "85199", a.get("user=v").Header().Get("Retry-After"),
			"it ends when the instances said that it would")
	})
}

func logins(t *testing.T, limit core.Limit, took time.Duration, test func(*testing.T, *remote.Store, *app, *app)) {
	config := core.Config{Rules: byUser(limit)}
	config.Rules[0].Block = core.Block{For: time.Hour}
	config.Rules[0].RefundIf = func(status int) bool { return status == http.StatusOK }
	twoInstances(t, config, func(t *testing.T, store *remote.Store, a, b *app) {
		a.handler = func(http.ResponseWriter, *http.Request) { time.Sleep(took) }
		b.handler = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }
		test(t, store, a, b)
	})
}

func TestChargeFromAfterABlockDoesNotUndoIt(t *testing.T) {
	limit := core.SlidingWindow(5, time.Minute)
	logins(t, limit, 200*time.Millisecond, func(t *testing.T, store *remote.Store, a, b *app) {
		b.admitted("user=u", 6)
		time.Sleep(2 * time.Minute)
		store.Stall(300 * time.Millisecond)
		a.charge(t, a.Counter("", "other"))
		require.Equal(t, 200, a.get("user=u").Code, "this instance doesn't know of the block")
		time.Sleep(2 * time.Second)
		assert.Equal(t, 429, b.get("user=u").Code)
	})
}

func TestRefundUndoesABlockAfterItsChargeHasExpired(t *testing.T) {
	for _, limit := range []core.Limit{
		core.FixedWindow(5, time.Second), core.SlidingWindow(5, time.Second), core.TokenBucket(5, time.Second, 5),
	} {
		for _, fault := range []error{nil, remote.ErrRefused} {
			logins(t, limit, 1100*time.Millisecond, func(t *testing.T, store *remote.Store, a, _ *app) {
				for range 6 {
					go a.get("user=u")
				}
				synctest.Wait()
				store.FailWith(fault)
				time.Sleep(time.Minute)
				store.Recover()
				time.Sleep(time.Second)
				assert.Equal(t, 200, a.get("user=u").Code, "%v, %v", limit, fault)
			})
		}
	}
}

func TestDebtDoesNotReopenACounterForAnOldReceipt(t *testing.T) {
	a := newApp(core.Config{Rules: byUser(core.CalendarMonth(100, "UTC"))})
	decision := a.charge(t, a.Counter("", "u").WithCost(50))
	require.NoError(t, errors.Join(a.Counter("", "u").Reset(t.Context()), decision.Settle("", 51)))
	a.charge(t, a.Counter("", "u").WithCost(99))
	require.NoError(t, decision.Refund())
	assert.Equal(t, 1, a.left(t, "u"))
}

func TestLostReplayIsReported(t *testing.T) {
	twoInstances(t, fiveAnHour(), func(t *testing.T, store *remote.Store, a, _ *app) {
		store.FailWith(remote.ErrRefused)
		require.Equal(t, 5, a.admitted("user=u", 5))
		store.SetFault(func(_ context.Context, ops []stores.Op) error {
			if ops[0].Verb == stores.Debit {
				return errors.New("connection reset")
			}
			return nil
		})
		require.ErrorContains(t, a.Flush(t.Context()), "missed 1")
		time.Sleep(time.Second)
		assert.EqualValues(t, 1, a.Health().Dropped)
		assert.Equal(t, 1, a.logged("may miss"))
	})
}

func TestReleaseIsRepeatedAfterARequestThatCameLate(t *testing.T) {
	twoInstances(t, core.Config{Rules: byUser(core.Concurrent(1))}, func(t *testing.T, store *remote.Store, a, b *app) {
		store.SetFault(func(_ context.Context, ops []stores.Op) error {
			if ops[0].Verb == stores.Charge {
				time.Sleep(time.Second)
			}
			return nil
		})
		require.Equal(t, 200, a.get("user=u").Code)
		time.Sleep(3 * time.Second)
		assert.Equal(t, 1, b.left(t, "u"))
	})
}

// panicking is an observer whose first StoreCall panics.
type panicking struct{ done bool }

func (p *panicking) Observe(*core.Limiter) core.Hooks {
	return core.Hooks{StoreCall: func(time.Duration, error) {
		if !p.done {
			p.done = true
			panic("a hook's own bug")
		}
	}}
}

func TestPanicInAHookHoldsUpNoLaterRequest(t *testing.T) {
	config := core.Config{Rules: byUser(core.SlidingWindow(1, time.Hour)), AttachDecision: true}
	config.Observers = []core.Observer{new(panicking)}
	twoInstances(t, config, func(t *testing.T, _ *remote.Store, a, _ *app) {
		require.Panics(t, func() { a.get("user=u") })
		assert.Equal(t, "3600", a.get("user=u").Header().Get("Retry-After"))
	})
}

func TestBucketIsNotChargedTwiceForWhatItHolds(t *testing.T) {
	config := overshooting(core.TokenBucket(1, time.Second, 20), 10)
	twoInstances(t, config, func(t *testing.T, store *remote.Store, a, b *app) {
		store.SetFault(func(context.Context, []stores.Op) error {
			time.Sleep(50 * time.Millisecond)
			return remote.ErrRefused
		})
		a.charge(t, a.Counter("", "u").WithCost(8))
		time.Sleep(20 * time.Millisecond) // that charge is on its way, so the rest can't merge with it
		for range 60 {
			require.True(t, a.charge(t, a.Counter("", "u")).Allowed)
			time.Sleep(time.Second)
		}
		store.Recover()
		require.NoError(t, a.Flush(t.Context()))
		assert.InDelta(t, 12, b.left(t, "u"), 1)
	})
}

func TestViewKeepsItsWindowThroughABlock(t *testing.T) {
	for _, limit := range []core.Limit{core.FixedWindow(5, time.Minute), core.SlidingWindow(5, time.Minute)} {
		logins(t, limit, 0, func(t *testing.T, store *remote.Store, a, _ *app) {
			a.charge(t, a.Counter("", "u").WithCost(4))
			time.Sleep(50 * time.Second)
			pending := a.charge(t, a.Counter("", "u"))
			require.Equal(t, time.Hour, a.charge(t, a.Counter("", "u")).RetryAfter)
			store.FailWith(remote.ErrRefused)
			require.NoError(t, pending.Refund())
			time.Sleep(11 * time.Second)
			assert.True(t, a.charge(t, a.Counter("", "u").WithCost(5)).Allowed, limit)
		})
	}
}

func TestOthersHitsOfAnOutageKeepTheirTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, config := remote.New(t), core.Config{Rules: byUser(core.SlidingWindow(60, time.Minute))}
		link := remote.NewLink(store, 0)
		a, b := newInstance(link, config), newInstance(store, config)
		link.FailWith(remote.ErrRefused)
		for range 24 {
			time.Sleep(2500 * time.Millisecond)
			require.Equal(t, 2, a.admitted("user=u", 1)+b.admitted("user=u", 1))
		}
		link.Recover()
		require.NoError(t, a.Flush(t.Context()))
		link.FailWith(remote.ErrRefused)
		for i := range 48 { // the same rate, all on one instance
			time.Sleep(1250 * time.Millisecond)
			require.Equal(t, 1, a.admitted("user=u", 1), i)
		}
		link.Recover()
	})
}

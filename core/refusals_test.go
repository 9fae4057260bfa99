package core_test

import (
	"fmt"
	"strconv"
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

func TestFloodingKeyCostsOneCallASecond(t *testing.T) {
	twoInstances(t, fiveAnHour(), func(t *testing.T, store *remote.Store, a, _ *app) {
		require.Equal(t, 5, a.admitted("user=u", 5))
		first := a.get("user=u")
		for i := range 999 {
			time.Sleep(10 * time.Millisecond)
			response := a.get("user=u")
			require.Equal(t, strconv.Itoa(3600-(i+1)/100), response.Header().Get("Retry-After"))
			require.Equal(t, first.Header().Get("X-RateLimit-Reset"), response.Header().Get("X-RateLimit-Reset"))
		}
		assert.Len(t, store.Charges(), 5+12, "one every 0.9 s")
	})
}

func TestParallelFloodIsRefreshedByOneRequest(t *testing.T) {
	twoInstances(t, fiveAnHour(), func(t *testing.T, store *remote.Store, a, _ *app) {
		require.Equal(t, 5, a.admitted("user=u", 6))
		store.SlowDown(50 * time.Millisecond)
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for start := time.Now(); time.Since(start) < 3500*time.Millisecond; time.Sleep(10 * time.Millisecond) {
					assert.Equal(t, 429, a.get("user=u").Code)
				}
			})
		}
		wg.Wait()
		assert.Len(t, store.Charges(), 6+3)
	})
}

func TestRememberedRefusalEndsWithItsWait(t *testing.T) {
	twoInstances(t, core.Config{Rules: byUser(core.FixedWindow(1, 300*time.Millisecond))}, func(t *testing.T, _ *remote.Store, a, _ *app) {
		require.Equal(t, 1, a.admitted("user=u", 3))
		time.Sleep(300 * time.Millisecond)
		assert.Equal(t, 1, a.admitted("user=u", 3))
	})
}

func TestRememberedRefusalHidesNoChange(t *testing.T) {
	for _, outage := range []bool{false, true} {
		twoInstances(t, fiveAnHour(), func(t *testing.T, store *remote.Store, a, _ *app) {
			if outage {
				store.FailWith(remote.ErrRefused)
			}
			counter := a.Counter("", "u")
			charge := func(c core.Counter) core.Decision {
				decision, err := a.Charge(t.Context(), c)
				require.NoError(t, err)
				return decision
			}
			first := charge(counter.WithCost(4))
			require.False(t, charge(counter.WithCost(2)).Allowed)
			assert.True(t, charge(counter).Allowed, "a smaller cost")
			require.False(t, charge(counter).Allowed)
			assert.True(t, charge(counter.WithLimit(core.SlidingWindow(6, time.Hour))).Allowed, "a larger limit")
			require.False(t, charge(counter).Allowed)
			require.NoError(t, first.Refund())
			assert.True(t, charge(counter.WithCost(3)).Allowed, "a refund")
			require.False(t, charge(counter).Allowed)
			assert.Equal(t, outage, counter.Reset(t.Context()) != nil)
			assert.Equal(t, !outage, charge(counter).Allowed, "a reset, unless it failed")
		})
	}
}

func TestRememberedRefusalWithOtherRules(t *testing.T) {
	config := core.Config{Rules: []core.Rule{
		{Name: "address", Limit: core.FixedWindow(2, time.Minute)},
		{Name: "user", Key: core.Query("user"), Limit: core.FixedWindow(1, time.Hour)},
	}}
	twoInstances(t, config, func(t *testing.T, store *remote.Store, a, b *app) {
		require.Equal(t, 2, b.admitted("user=u", 1)+b.admitted("user=v", 1))
		require.Equal(t, "60", a.get("user=w").Header().Get("Retry-After"))
		assert.Equal(t, "3600", a.get("user=u").Header().Get("Retry-After"), "the other rule's longer wait")
		for i := range 100 {
			require.Equal(t, 429, a.get(fmt.Sprint("user=", i)).Code)
		}
		assert.Len(t, store.Charges(), 2+3, "a flood that varies the other key is held off too")
	})
}

func TestCheaperRequestLeavesARefusalStanding(t *testing.T) {
	for _, reset := range []bool{false, true} {
		twoInstances(t, fiveAnHour(), func(t *testing.T, store *remote.Store, a, b *app) {
			require.Equal(t, 5, b.admitted("user=u", 5)+a.admitted("user=u", 1))
			if reset {
				require.NoError(t, b.Counter("", "u").Reset(t.Context()))
			}
			require.True(t, a.charge(t, a.Counter("", "u").WithCost(0)).Allowed)
			store.FailWith(remote.ErrRefused)
			assert.Equal(t, reset, a.get("user=u").Code == 200, "unless it showed a reset")
		})
	}
}

// unevenLink returns a link whose replies take 1 ms, and a function that makes the next take 100 ms.
func unevenLink(store *remote.Store) (link *remote.Link, delayNext func()) {
	var late atomic.Bool
	link = remote.NewLink(store, 0)
	link.DelayReplies(func([]stores.Op) time.Duration {
		if late.Swap(false) {
			return 100 * time.Millisecond
		}
		return time.Millisecond
	})
	return link, func() { late.Store(true) }
}

func TestOlderAnswerIsIgnored(t *testing.T) {
	for resetKey, want := range map[string]int{"u": 200, "another": 429} {
		synctest.Test(t, func(t *testing.T) {
			store := remote.New(t)
			link, delayNext := unevenLink(store)
			config := fiveAnHour()
			config.Store = link
			a, b := newApp(config), newInstance(store, config)
			require.Equal(t, 6, b.admitted("user=u", 5)+a.admitted("user=v", 1))
			delayNext()
			go a.get("user=u")
			time.Sleep(10 * time.Millisecond)
			require.NoError(t, a.Counter("", resetKey).Reset(t.Context()))
			time.Sleep(100 * time.Millisecond)
			store.FailWith(remote.ErrRefused)
			assert.Equal(t, want, a.get("user=u").Code)
		})
	}
}

// overtaken charges a key three times, first on another instance. The answer to the
// second comes after that to the third, and then an outage begins.
func overtaken(t *testing.T, limit core.Limit, costs [3]int, test func(t *testing.T, a *app, late core.Decision)) {
	synctest.Test(t, func(t *testing.T) {
		store := remote.New(t)
		link, delayNext := unevenLink(store)
		a := newApp(core.Config{Store: link, Rules: byUser(limit)})
		newInstance(store, core.Config{Rules: byUser(limit)}).admitted("user=u", costs[0])
		delayNext()
		time.AfterFunc(10*time.Millisecond, func() { a.charge(t, a.Counter("", "u").WithCost(costs[2])) })
		late := a.charge(t, a.Counter("", "u").WithCost(costs[1]))
		store.FailWith(remote.ErrRefused)
		test(t, a, late)
	})
}

func TestOvertakenChargeKeepsItsTime(t *testing.T) {
	overtaken(t, core.SlidingWindow(10, time.Minute), [3]int{0, 9, 1}, func(t *testing.T, a *app, _ core.Decision) {
		time.Sleep(59 * time.Second)
		assert.Zero(t, a.admitted("user=u", 10))
	})
}

func TestOvertakenChargeIsRefundedInAnOutage(t *testing.T) {
	for _, limit := range []core.Limit{core.SlidingWindow(100, time.Hour), core.FixedWindow(100, time.Hour), core.TokenBucket(100, time.Hour, 100)} {
		for nextCost, left := range map[int]int{10: 90, 50: 100} { // 50 is refused
			overtaken(t, limit, [3]int{0, 60, nextCost}, func(t *testing.T, a *app, late core.Decision) {
				require.NoError(t, late.Refund())
				assert.Equal(t, left, a.admitted("user=u", 200), limit)
			})
		}
	}
}

func TestOvertakenChargeKeepsItsPlaceInABucket(t *testing.T) {
	overtaken(t, core.TokenBucket(1, time.Minute, 100), [3]int{30, 60, 10}, func(t *testing.T, a *app, late core.Decision) {
		time.Sleep(30 * time.Minute) // the refill covers the first charge
		require.NoError(t, late.Refund())
		assert.Equal(t, 90, a.admitted("user=u", 200))
	})
}

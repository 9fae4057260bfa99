package core_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/remote"
)

func TestUpdateKeepsCountsBlocksAndSlots(t *testing.T) {
	with := func(n int) core.Config {
		return core.Config{Name: "ignored", Rules: []core.Rule{
			{Name: "quota", Limit: core.SlidingWindow(n, time.Hour), Block: core.Block{For: 2 * time.Hour}},
			{Name: "slots", Limit: core.Concurrent(n)},
		}}
	}
	test := func(t *testing.T, a *app) {
		held, _ := a.Allow(t.Context(), "u")
		a.charge(t, a.Counter("quota", "blocked").WithCost(2))
		require.False(t, a.charge(t, a.Counter("quota", "blocked")).Allowed)
		require.NoError(t, a.Update(with(9)))

		assert.Equal(t, "test", a.Name())
		assert.False(t, a.charge(t, a.Counter("quota", "blocked")).Allowed)
		decision, _ := a.Allow(t.Context(), "u")
		defer decision.Release()
		assert.Equal(t, []int{7, 7}, []int{decision.Quotas[0].Remaining, decision.Quotas[1].Remaining})

		require.NoError(t, a.Update(core.Config{Rules: byUser(core.Unlimited())}))
		require.NoError(t, held.Settle("quota", 4), "it settles against the rules that charged it")
		held.Release()
		require.NoError(t, a.Update(with(9)))
		for rule, want := range map[string]int{"quota": 4, "slots": 8} {
			quota, err := a.Counter(rule, "u").Peek(t.Context())
			require.NoError(t, err)
			assert.Equal(t, want, quota.Remaining, rule)
		}
	}
	test(t, newApp(with(2)))
	twoInstances(t, with(2), func(t *testing.T, _ *remote.Store, a, _ *app) { test(t, a) })
}

func TestWrongUpdateChangesNothing(t *testing.T) {
	a := newApp(fiveAnHour())
	require.ErrorContains(t, a.Update(core.Config{Rules: byUser(core.FixedWindow(-1, time.Hour))}), "Config.Rules[0].Limit")
	assert.Equal(t, 5, a.admitted("user=u", 9))
}

func TestUpdateChangesTheOutageMode(t *testing.T) {
	twoInstances(t, fiveAnHour(), func(t *testing.T, store *remote.Store, a, _ *app) {
		store.FailWith(remote.ErrRefused)
		require.Equal(t, 2, a.admitted("user=u", 2))
		config := fiveAnHour()
		config.Outage, config.Logger = core.OutageRefuse, slog.New(slog.NewTextHandler(a, nil))
		require.NoError(t, a.Update(config))
		assert.Equal(t, 503, a.get("user=u").Code)
		store.Recover()
		time.Sleep(time.Second)
		assert.Equal(t, 3, a.admitted("user=u", 9), "the journal carries on")
		assert.Equal(t, []int{1, 1}, []int{a.logged("is down"), a.logged("is back")})
	})
}

func TestUpdatesUnderTrafficAdmitExactlyTheLimit(t *testing.T) {
	const limit, updates = 3000, 1000
	with := func(i int) core.Config {
		return core.Config{Rules: []core.Rule{
			{Name: fmt.Sprint("passing-", i), Limit: core.Concurrent(100)},
			{Name: "quota", Limit: core.FixedWindow(limit, time.Hour)},
		}}
	}
	synctest.Test(t, func(t *testing.T) {
		a := newInstance(remote.New(t), with(0))
		var passed atomic.Int64
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				for range updates {
					passed.Add(int64(a.admitted("", 1)))
					time.Sleep(time.Millisecond)
				}
			})
		}
		var collected atomic.Int64
		for i := range updates {
			config, marker := with(i), new([32]byte)
			config.Skip = func(core.Request) bool { return marker[0] != 0 }
			runtime.AddCleanup(marker, func(c *atomic.Int64) { c.Add(1) }, &collected)
			require.NoError(t, a.Update(config))
			time.Sleep(time.Millisecond)
		}
		all.Wait()
		assert.EqualValues(t, limit, passed.Load())
		for tries := 0; collected.Load() < updates-1 && tries < 100; tries++ {
			runtime.GC()
		}
		assert.EqualValues(t, updates-1, collected.Load(), "only the last rule set is kept")
		runtime.KeepAlive(a)
	})
}

func TestNetworksFollowTheRulesLimit(t *testing.T) {
	networks := []core.Network{{Bits: 56, Times: 4}}
	for _, rule := range []core.Rule{
		{Limit: core.SlidingWindow(3, time.Hour), Networks: networks},
		{LimitFunc: func(core.Request) (core.Limit, error) { return core.TokenBucket(1, time.Hour, 3), nil }, Networks: networks},
	} {
		a := newApp(core.Config{Rules: []core.Rule{rule}})
		passing := func(format string) (passed int) {
			for i := range 100 {
				r := httptest.NewRequest(http.MethodGet, "/", nil)
				if r.RemoteAddr = fmt.Sprintf(format, i); a.serve(r).Code == http.StatusOK {
					passed++
				}
			}
			return passed
		}
		assert.Equal(t, []int{12, 12, 100}, []int{passing("[2001:db8:0:1%02x::1]:1"), passing("[2001:db8:0:2%02x::1]:1"), passing("192.0.2.%d:1")})
		require.Len(t, a.Rules(), 2)
		assert.Equal(t, "default/56", a.Rules()[1].Name)
		require.NoError(t, a.Update(core.Config{Rules: a.Rules()}))
		assert.Len(t, a.Rules(), 2)
	}
	_, err := core.New(core.Config{Rules: []core.Rule{{Limit: core.Concurrent(1), Networks: []core.Network{{Bits: 56}}}}})
	assert.ErrorContains(t, err, "Rules[0].Networks[0]")
}

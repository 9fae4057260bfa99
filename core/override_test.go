package core_test

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores/memstore"
)

func perHour(n int) core.Limit { return core.FixedWindow(n, time.Hour) }

// bannedFor returns the wait of a request from address, or 0 if it isn't banned.
func (a *app) bannedFor(address, query string) time.Duration {
	r := httptest.NewRequest(http.MethodGet, "/?"+query, nil)
	if r.RemoteAddr = address + ":1"; strings.Contains(address, ":") {
		r.RemoteAddr = "[" + address + "]:1"
	}
	pass, problem := a.AdmitOrProblem(httptest.NewRecorder(), core.NewRequest(r, nil, nil))
	if pass != nil || problem == nil || problem.Code != "banned" {
		return 0
	}
	return problem.RetryAfter
}

func (a *app) bans(address string) bool { return a.bannedFor(address, "") > 0 }

func (a *app) override(t *testing.T, user string, o core.Override) {
	t.Helper()
	require.NoError(t, a.Counter("", user).SetOverride(t.Context(), o))
}

func (a *app) listed(t *testing.T) []core.OverrideEntry {
	t.Helper()
	list, err := a.Overrides(t.Context())
	require.NoError(t, err)
	return list
}

func TestOverrideReplacesALimitUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(core.Config{Rules: byUser(perHour(2))})
		assert.Equal(t, 2, a.admitted("user=ann", 3))
		a.override(t, "ann", core.Override{Limit: perHour(5), For: time.Minute})
		assert.Equal(t, 3, a.left(t, "ann"))
		assert.Equal(t, perHour(5), a.charge(t, a.Counter("", "ann").WithLimit(perHour(1))).Quotas[0].Limit)
		assert.Equal(t, 2, a.admitted("user=ann", 9))
		assert.Equal(t, 2, a.admitted("user=bob", 9))

		a.override(t, "ann", core.Override{Limit: core.SlidingWindow(4, time.Hour), For: time.Minute})
		assert.Equal(t, 4, a.admitted("user=ann", 9), "another algorithm starts afresh")
		require.NoError(t, a.Counter("", "ann").Reset(t.Context()))
		assert.Equal(t, 4, a.left(t, "ann"))

		a.override(t, "ann", core.Override{Limit: core.Unlimited(), For: time.Minute})
		require.NoError(t, a.Update(core.Config{Rules: byUser(perHour(3))}))
		assert.Equal(t, 9, a.admitted("user=ann", 9))
		assert.Equal(t, math.MaxInt, a.left(t, "ann"))
		time.Sleep(time.Minute)
		assert.Equal(t, 3, a.admitted("user=ann", 9), "the reset reached the rule's own count too")
		assert.Empty(t, a.listed(t))
	})
}

func TestOverrideStandsInForLimitFunc(t *testing.T) {
	plans, keys := 0, 0
	a := newApp(core.Config{Rules: []core.Rule{{
		Key: core.KeyFunc(func(r core.Request) (string, error) {
			if keys++; r.HTTP().URL.Query().Has("broken") {
				return "", errors.New("no key")
			}
			return r.HTTP().URL.Query().Get("user"), nil
		}),
		LimitFunc: func(core.Request) (core.Limit, error) { plans++; return core.Unlimited(), nil },
	}}})
	a.override(t, "ann", core.Override{Limit: perHour(1)})
	assert.Equal(t, 1, a.admitted("user=ann", 3))
	assert.Zero(t, plans)
	assert.Equal(t, 3, a.admitted("broken", 3), "a key that an unlimited plan doesn't need may fail")
	keys = 0
	a.serve(httptest.NewRequest(http.MethodPost, "/?user=ann", strings.NewReader("body")))
	assert.Equal(t, 1, keys)
	require.NoError(t, a.Counter("", "ann").ClearOverride(t.Context()))
	assert.Equal(t, 3, a.admitted("user=ann", 3))
}

func TestOverrideReachesRequestsThatAreJudgedUnread(t *testing.T) {
	a := newApp(core.Config{Rules: []core.Rule{{Limit: perHour(1)}, {Name: "account", Key: core.Field("user"), Limit: perHour(99)}}})
	post := func(body string) int {
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
		r.Header.Set("Content-Type", "application/json")
		return a.serve(r).Code
	}
	const good, bad = `{"user":"ann"}`, `{"user":`
	assert.Equal(t, []int{200, 429}, []int{post(good), post(good)})
	a.override(t, "192.0.2.1", core.Override{Limit: perHour(3)})
	assert.Equal(t, []int{200, 400, 429}, []int{post(good), post(bad), post(bad)})
}

func TestBanTellsTheLongestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(core.Config{Rules: []core.Rule{
			{Key: core.Query("user"), Limit: perHour(9)}, {Name: "team", Key: core.Query("team"), Limit: perHour(9)},
		}})
		for network, d := range map[string]time.Duration{"10.0.0.0/8": time.Minute, "10.1.0.0/16": 3 * time.Minute, "10.1.1.1": 2 * time.Minute} {
			require.NoError(t, a.Ban(t.Context(), network, d, ""))
		}
		a.override(t, "ann", core.Override{Ban: true, For: time.Hour})
		require.NoError(t, a.Counter("team", "red").SetOverride(t.Context(), core.Override{Ban: true, For: 2 * time.Hour}))
		assert.Equal(t, 3*time.Minute, a.bannedFor("10.1.1.1", ""))
		assert.Equal(t, time.Hour, a.bannedFor("10.1.1.1", "user=ann"))
		assert.Equal(t, 2*time.Hour, a.bannedFor("192.0.2.1", "user=ann&team=red"))
		assert.Equal(t, 2*time.Hour, a.bannedFor("192.0.2.1", "user=a&user=b&team=red"), "a ban comes before a 400")
		time.Sleep(3*time.Minute - time.Second)
		assert.Equal(t, time.Second, a.bannedFor("10.1.1.1", ""))
		time.Sleep(time.Second)
		assert.False(t, a.bans("10.1.1.1"))
	})
}

func TestBanTakesNetworksAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct{ text, listed, inside, outside string }{
		{" 203.0.113.9 ", "203.0.113.9", "::ffff:203.0.113.9", "203.0.113.8"},
		{"203.0.113.9:443", "203.0.113.9", "203.0.113.9", "203.0.113.10"},
		{"203.0.113.77/25", "203.0.113.0/25", "203.0.113.127", "203.0.113.128"},
		{"::ffff:203.0.113.0/120", "203.0.113.0/24", "203.0.113.255", "203.0.112.255"},
		{"2001:DB8::1", "2001:db8::/64", "2001:db8::ffff:0:0:2", "2001:db8:0:1::1"},
		{"2001:db8::1/128", "2001:db8::1/128", "2001:db8::1", "2001:db8::2"},
		{"2001:db8:0:100::/56", "2001:db8:0:100::/56", "2001:db8:0:1ff::1", "2001:db8:0:200::"},
		{"::/16", "::/16", "::1", "203.0.113.9"},
	} {
		a := newApp(core.Config{Rules: byUser(perHour(9))})
		require.NoError(t, a.Ban(t.Context(), c.text, 0, ""))
		assert.Equal(t, c.listed, a.listed(t)[0].Key)
		assert.True(t, a.bans(c.inside), c.text)
		assert.False(t, a.bans(c.outside), c.text)
		require.NoError(t, a.Unban(t.Context(), c.listed))
		assert.False(t, a.bans(c.inside), c.text)
	}
}

func TestBansHoldWithoutHTTP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(core.Config{Rules: []core.Rule{{Limit: perHour(9)}}})
		a.charge(t, a.Counter("", "bob"))
		a.override(t, "ann", core.Override{Ban: true, For: time.Minute})
		require.NoError(t, a.Ban(t.Context(), "2001:db8::7/128", time.Minute, ""))
		for _, key := range []string{"ann", "2001:db8::7"} {
			decision := a.charge(t, a.Counter("", "bob"), a.Counter("", key))
			assert.False(t, decision.Allowed)
			assert.Equal(t, time.Minute, decision.RetryAfter)
			assert.Empty(t, decision.Quotas)
			decision, err := a.Allow(t.Context(), key)
			require.NoError(t, err)
			assert.False(t, decision.Allowed)
			quota, err := a.Counter("", key).Peek(t.Context())
			require.NoError(t, err)
			assert.Equal(t, core.Quota{Rule: "default", Limit: perHour(9), RetryAfter: time.Minute, Reset: time.Now().Add(time.Minute)}, quota)
		}
		assert.Equal(t, 8, a.left(t, "bob"))
		assert.Equal(t, 9, a.left(t, "2001:db8::8"))
	})
}

func TestShadowBansNobody(t *testing.T) {
	rules := byUser(perHour(9))
	a := newApp(core.Config{Rules: rules})
	a.override(t, "ann", core.Override{Ban: true})
	rules[0].Shadow = true
	require.NoError(t, a.Update(core.Config{Rules: rules}))
	assert.Equal(t, 1, a.admitted("user=ann", 1))
}

func TestWrongOverridesAreTurnedAway(t *testing.T) {
	a, ctx := newApp(core.Config{Rules: []core.Rule{
		{Limit: perHour(1), Block: core.Block{For: time.Hour}, Networks: []core.Network{{Bits: 56, Times: 4}}},
		{Name: "trial", Limit: perHour(1), Shadow: true},
	}}), t.Context()
	ann, long := a.Counter("", "ann"), strings.Repeat("x", 201)
	for want, err := range map[string]error{
		"no limit is set":     ann.SetOverride(ctx, core.Override{}),
		"n is -1":             ann.SetOverride(ctx, core.Override{Limit: perHour(-1)}),
		"both":                ann.SetOverride(ctx, core.Override{Limit: perHour(1), Ban: true}),
		"Concurrent":          ann.SetOverride(ctx, core.Override{Limit: core.Concurrent(1)}),
		"can't last -1s":      ann.SetOverride(ctx, core.Override{Ban: true, For: -time.Second}),
		"can't last 60ns":     a.Ban(ctx, "10.0.0.1", 60, ""),
		"reason has 201":      a.Ban(ctx, "10.0.0.1", 0, long),
		"name has 201":        a.Ban(core.WithOperator(ctx, long), "10.0.0.1", 0, ""),
		"Use a /8":            a.Ban(ctx, "10.0.0.0/7", 0, ""),
		"Use a /16":           a.Ban(ctx, "2600::/15", 0, ""),
		"every address":       a.Ban(ctx, "0.0.0.0/0", 0, ""),
		"not an address":      a.Unban(ctx, "example.com"),
		"not the ID":          a.RemoveOverride(ctx, "10.0.0.1"),
		"is a shadow":         a.Counter("trial", "ann").SetOverride(ctx, core.Override{Ban: true}),
		"only IPv6 addresses": a.Counter("default/56", "10.0.0.1").SetOverride(ctx, core.Override{Ban: true}),
	} {
		var problem *core.Problem
		require.ErrorAs(t, err, &problem, want)
		assert.Contains(t, problem.Detail, want)
	}
	assert.ErrorContains(t, a.Counter("other", "ann").SetOverride(ctx, core.Override{Ban: true}), "no rule")
	assert.ErrorContains(t, core.Counter{}.ClearOverride(ctx), "empty")
	assert.Empty(t, a.listed(t))
}

func TestSkippedKeyStaysUnlimitedUnderWithLimit(t *testing.T) {
	a := newApp(core.Config{Rules: []core.Rule{{Limit: perHour(1), Networks: []core.Network{{Bits: 56, Times: 4}}}}})
	assert.True(t, a.charge(t, a.Counter("default/56", "10.0.0.1").WithLimit(perHour(0))).Allowed)
	assert.False(t, a.charge(t, a.Counter("default/56", "2001:db8::1").WithLimit(perHour(0))).Allowed)
}

func TestLimitersOfOneNameShareOverridesInMemory(t *testing.T) {
	config := core.Config{Store: memstore.New(memstore.Options{}), Rules: byUser(perHour(9))}
	a, same := newApp(config), newApp(config)
	require.NoError(t, a.Ban(t.Context(), "10.0.0.1", 0, ""))
	assert.True(t, same.bans("10.0.0.1"))
	assert.False(t, newApp(core.Config{Rules: config.Rules}).bans("10.0.0.1"))
	config.Name = "other"
	assert.False(t, (&app{Limiter: core.MustNew(config)}).bans("10.0.0.1"))
}

func nthAddress(i int) string { return fmt.Sprintf("10.0.%d.%d", i>>8, i&255) }

package core_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

func TestAKeptCounterFollowsAnUpdate(t *testing.T) {
	limiter := core.MustNew(core.Config{Rules: byUser(perHour(100))})
	kept := limiter.Counter("", "ann")
	require.NoError(t, limiter.Update(core.Config{Rules: byUser(perHour(1))}))
	for _, want := range []bool{true, false} {
		d, err := limiter.Charge(t.Context(), kept)
		require.NoError(t, err)
		assert.Equal(t, want, d.Allowed)
	}
	quota, err := kept.Peek(t.Context())
	require.NoError(t, err)
	assert.Equal(t, perHour(1), quota.Limit)
}

type keyNames []string

func (k *keyNames) Observe(*core.Limiter) core.Hooks {
	return core.Hooks{Rule: func(e core.RuleEvent) { *k = append(*k, e.Counter().String()) }}
}

func TestAWaitersKeyIsDescribedAsItsOwnRuleWouldHave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var names keyNames
		limiter := core.MustNew(core.Config{Name: "api", Observers: []core.Observer{&names}, Rules: []core.Rule{
			{Key: core.Join(core.Header("Token"), core.Header("User")), Limit: perHour(1)},
		}})
		time.AfterFunc(time.Minute, func() {
			assert.NoError(t, limiter.Update(core.Config{Rules: []core.Rule{{Key: core.Public(core.Header("User")), Limit: perHour(9)}}}))
		})
		for range 2 {
			_, err := limiter.WaitFor(t.Context(), limiter.Counter("", "secret", "ann"))
			require.NoError(t, err)
		}
		assert.NotContains(t, names[1], "secret")
	})
}

func TestAKeptCounterIsOverriddenUnderTheRulesOfNow(t *testing.T) {
	rules := func(name string, shadow bool) core.Config {
		return core.Config{Rules: []core.Rule{{Name: name, Key: core.Query("user"), Limit: perHour(5), Shadow: shadow}}}
	}
	a := newApp(rules("trial", true))
	kept, ban := a.Counter("trial", "ann"), core.Override{Ban: true}
	require.ErrorContains(t, kept.SetOverride(t.Context(), ban), "is a shadow")

	require.NoError(t, a.Update(rules("trial", false)))
	require.NoError(t, kept.SetOverride(t.Context(), ban))
	assert.Contains(t, a.get("user=ann").Body.String(), `"error":"banned"`)

	require.NoError(t, a.Update(rules("other", false)))
	assert.ErrorContains(t, kept.SetOverride(t.Context(), ban), `there is no rule "trial"`)
	_, err := kept.Overrides(t.Context())
	assert.ErrorContains(t, err, `there is no rule "trial"`)

	require.NoError(t, kept.ClearOverride(t.Context()), "a ban that its rule has left behind can still be cleared")
	left, err := a.Overrides(t.Context())
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestANetworkIsSettledWithItsRuleWhateverTheyAreCalled(t *testing.T) {
	for _, names := range [][2]string{{"address", "address/56"}, {"address", "wide"}, {"near", "near/56"}, {"a/b", "a"}} {
		a := newApp(core.Config{Rules: []core.Rule{
			{Name: "address", Limit: perHour(10), Networks: []core.Network{{Bits: 56, Times: 4}}},
		}})
		rules := a.Rules()
		rules[0].Name, rules[1].Name = names[0], names[1]
		require.NoError(t, a.Update(core.Config{Rules: rules}))

		decision, err := a.Allow(t.Context(), "2001:db8::1")
		require.NoError(t, err)
		require.NoError(t, decision.Settle(names[0], 7))
		for _, name := range names {
			quota, err := a.Counter(name, "2001:db8::1").Peek(t.Context())
			require.NoError(t, err)
			assert.Equal(t, 7, quota.Used, "%s of %s", name, names)
		}
	}
}

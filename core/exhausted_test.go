package core_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/remote"
)

func TestExhaustedFollowsEachSettlement(t *testing.T) {
	for _, limit := range []core.Limit{core.FixedWindow(100, time.Hour), core.SlidingWindow(100, time.Hour), core.TokenBucket(100, time.Hour, 100)} {
		for _, where := range []string{"in memory", "shared", "down before", "down after"} {
			t.Run(limit.String()+" "+where, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					store, config := remote.New(t), core.Config{Rules: byUser(limit)}
					a := newInstance(store, config)
					switch where {
					case "in memory":
						a = newApp(config)
					case "down before":
						store.FailWith(remote.ErrRefused)
					}
					a.charge(t, a.Counter("", "ann").WithCost(30))
					d := a.charge(t, a.Counter("", "ann").WithCost(10))
					if where == "down after" {
						store.FailWith(remote.ErrRefused)
					}
					assert.False(t, d.Exhausted(""))
					for _, total := range []int{69, 70, 70, 500, 80, 5, 71} {
						require.NoError(t, d.Settle("", total))
						assert.Equal(t, total >= 70, d.Exhausted(""), "at %d", total)
					}
					require.NoError(t, d.Refund())
					assert.False(t, d.Exhausted(""))
				})
			})
		}
	}
}

func TestExhaustedCountsOtherInstances(t *testing.T) {
	store, config := remote.New(t), core.Config{Rules: byUser(core.SlidingWindow(100, time.Hour)), StoreTimeout: time.Minute}
	a, b := newInstance(store, config), newInstance(store, config)
	d := a.charge(t, a.Counter("", "ann"))
	assert.True(t, b.charge(t, b.Counter("", "ann").WithCost(99)).Exhausted(""), "the decision took the last")
	require.NoError(t, d.Settle("", 2))
	assert.True(t, d.Exhausted(""))
}

func TestOnlyAnEnforcedQuotaIsExhausted(t *testing.T) {
	a := newApp(core.Config{AttachDecision: true, Rules: []core.Rule{
		{Name: "trial", Limit: core.SlidingWindow(1, time.Hour), Shadow: true},
		{Name: "slots", Limit: core.Concurrent(1)},
		{Name: "free", Limit: core.Unlimited()},
		{Name: "tokens", Limit: core.SlidingWindow(10, time.Hour), Networks: []core.Network{{Bits: 48, Times: 1}}},
	}})
	var exhausted []string
	a.handler = func(_ http.ResponseWriter, r *http.Request) {
		d := a.Decision(r.Context())
		require.NoError(t, d.Settle("tokens", 6))
		for _, rule := range []string{"trial", "slots", "free", "tokens", "unknown"} {
			if d.Exhausted(rule) {
				exhausted = append(exhausted, r.RemoteAddr+" "+rule)
			}
		}
	}
	for _, peer := range []string{"[2001:db8:0:1::1]:1", "[2001:db8:0:2::1]:1"} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = peer
		a.serve(r)
	}
	assert.Equal(t, []string{"[2001:db8:0:2::1]:1 tokens"}, exhausted, "a rule's Networks are part of it")
	assert.False(t, core.Decision{}.Exhausted("tokens"))
}

type ruleObserver func(core.RuleEvent)

func (o ruleObserver) Observe(*core.Limiter) core.Hooks { return core.Hooks{Rule: o} }

func TestRuleEventSaysWhatIsLeft(t *testing.T) {
	var got [][3]int
	a := newApp(core.Config{Rules: byUser(core.SlidingWindow(10, time.Hour)), Observers: []core.Observer{ruleObserver(func(event core.RuleEvent) {
		got = append(got, [3]int{event.Cost, event.Quota().Used, event.Quota().Remaining})
	})}})
	for _, cost := range []int{3, 5, 4} {
		a.charge(t, a.Counter("", "ann").WithCost(cost))
	}
	assert.Equal(t, [][3]int{{3, 3, 7}, {5, 8, 2}, {4, 8, 2}}, got)
}

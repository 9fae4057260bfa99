package core_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

func routedRule(name string, routes ...string) core.Rule {
	return core.Rule{Name: name, Routes: routes, Limit: core.FixedWindow(1, time.Hour)}
}

func ExampleLimiter_CheckRoutes() {
	limiter := core.MustNew(core.Config{Rules: []core.Rule{
		{Name: "login", Routes: []string{"POST /logni"}, Limit: core.SlidingWindow(5, time.Minute)},
	}})
	// An adapter's Routes function gives this list.
	fmt.Println(limiter.CheckRoutes([]core.Endpoint{{Method: "POST", Path: "/login"}, {Method: "GET", Path: "/items"}}))
	// Output: throttle: rule "login": "POST /logni" matches no route; the nearest is "POST /login"
}

func TestWrongRoutesFailInNewAndUpdate(t *testing.T) {
	wrong := core.Config{Rules: []core.Rule{routedRule("a"), routedRule("b", "/b", "POST login")}}
	_, err := core.New(wrong)
	assert.ErrorContains(t, err, `Config.Rules[1].Routes[1]: "POST login" is no route`)
	assert.Equal(t, err, core.PerIP(1, time.Hour).Update(wrong))
	assert.Equal(t, err, core.CheckRoutes(wrong.Rules, nil))
}

func TestNetworksKeepTheirRulesRoutes(t *testing.T) {
	rule := routedRule("a", "/a")
	rule.Networks = []core.Network{{Bits: 56, Times: 4}}
	limiter := core.MustNew(core.Config{Rules: []core.Rule{rule}})
	rule.Routes[0] = "/changed"
	assert.EqualError(t, limiter.CheckRoutes(nil), `throttle: rule "a": the router has no routes; register them first`)
	for path, want := range map[string]int{"/a": 2, "/b": 0} {
		met, err := core.RulesFor(limiter.Rules(), core.Endpoint{Path: path})
		require.NoError(t, err)
		assert.Len(t, met, want)
	}
}

func TestRulesFor(t *testing.T) {
	rules := []core.Rule{
		routedRule("get", "GET /a"), routedRule("all"), routedRule("post", "POST /a"), routedRule("routed", "/*"),
		routedRule("rest", "!GET /a"), routedRule("none", "GET /*", "!GET /a"),
	}
	for endpoint, want := range map[core.Endpoint][]string{
		{Method: "head", Path: "/a"}: {"get", "all", "routed"},
		{Path: "/a"}:                 {"get", "all", "post", "routed", "rest"},
		{Method: "GET"}:              {"all", "rest"},
		{Method: "GET", Path: "/b"}:  {"all", "routed", "rest", "none"},
	} {
		met, err := core.RulesFor(rules, endpoint)
		require.NoError(t, err)
		var names []string
		for _, rule := range met {
			names = append(names, rule.Name)
		}
		assert.Equal(t, want, names, endpoint)
	}
}

// colonFramework is an adapter that is no RouteFinder. Its native value is the route.
type colonFramework struct{ core.Framework }

func (colonFramework) Route(native any) string { return native.(string) }

func TestRoutesOnAPlainFramework(t *testing.T) {
	limiter := core.MustNew(core.Config{Rules: []core.Rule{routedRule("a", "/items/{id}")}})
	passes := func(route string) bool {
		_, ok := limiter.Admit(httptest.NewRecorder(), core.NewRequest(httptest.NewRequest(http.MethodGet, "/", nil), colonFramework{}, route))
		return ok
	}
	assert.Equal(t, []bool{true, false, true}, []bool{passes("/items/:id"), passes("/items/:id"), passes("")})
}

func TestAnExclusionIsCheckedAndAllowChargesItsRule(t *testing.T) {
	limiter := core.MustNew(core.Config{Rules: []core.Rule{routedRule("rest", "!GET /helthz")}})
	assert.EqualError(t, limiter.CheckRoutes([]core.Endpoint{{Method: "GET", Path: "/healthz"}}),
		`throttle: rule "rest": "!GET /helthz" matches no route; the nearest is "GET /healthz"`)
	for _, want := range []bool{true, false} {
		decision, err := limiter.Allow(t.Context(), "job")
		require.NoError(t, err)
		assert.Equal(t, want, decision.Allowed)
	}
}

func TestALimiterAroundH2CSaysSoOnce(t *testing.T) {
	a := newApp(core.Config{Rules: byUser(perHour(5))})
	a.get("user=ann")
	assert.Zero(t, a.logged("h2c"))
	for range 2 {
		a.serve(httptest.NewRequest("PRI", "*", nil))
	}
	assert.Equal(t, 1, a.logged("mount the limiter inside"))
}

func TestAllowChargesOnlyRulesWithoutRoutes(t *testing.T) {
	limiter := core.MustNew(core.Config{Rules: []core.Rule{routedRule("all"), routedRule("login", "/login")}})
	for _, want := range []bool{true, false} {
		decision, err := limiter.Allow(t.Context(), "job")
		require.NoError(t, err)
		assert.Equal(t, want, decision.Allowed)
	}
	decision, err := limiter.Charge(t.Context(), limiter.Counter("login", "job"))
	require.NoError(t, err)
	assert.True(t, decision.Allowed)

	require.NoError(t, limiter.Update(core.Config{Rules: []core.Rule{routedRule("login", "/login")}}))
	_, err = limiter.Allow(t.Context(), "job")
	assert.ErrorContains(t, err, "every rule has Routes")
}

package policy_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

// refuses is for a limiter of "0/hour", which refuses just the requests that it counts.
func (a *app) refuses(r *http.Request) bool {
	_, ok := a.Limiter("api").Admit(httptest.NewRecorder(), core.NewRequest(r, nil, nil))
	return !ok
}

func served(target string) *http.Request {
	ctx := context.WithValue(context.Background(), http.ServerContextKey, new(http.Server))
	return httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil)
}

func TestFromCountsWhoeverIsInDoubt(t *testing.T) {
	const office = "{from: [198.51.100.0/24, '2001:db8::/32']}"
	const trusted, hops = "proxies: {trusted: 10.0.0.0/8}\n", "proxies: {hops: 2}\n"
	for _, c := range []struct {
		proxies, peer, forwarded string
		skipped, escapes         bool
	}{
		{peer: "198.51.100.7:1", skipped: true},
		{peer: "[2001:db8::1]:1", skipped: true},
		{peer: "203.0.113.9:1", forwarded: "198.51.100.7", escapes: true},
		{peer: "198.51.100.7"}, // middleware has rewritten it
		{peer: "203.0.113.9"},
		{peer: "@"},
		{peer: "[2002:c633:6407::1]:1"}, // a tunnel from the office
		{peer: "[2002:cb00:7109::1]:1", escapes: true},
		{proxies: trusted, peer: "10.0.0.1:1", forwarded: "198.51.100.7", skipped: true},
		{proxies: trusted, peer: "10.0.0.1:1", forwarded: "198.51.100.7, 203.0.113.9", escapes: true},
		{proxies: trusted, peer: "10.0.0.1:1", forwarded: "unknown"},
		{proxies: trusted, peer: "203.0.113.9", forwarded: "203.0.113.9"},
		{proxies: hops, peer: "10.0.0.1:1", forwarded: "203.0.113.9, 10.0.0.2", escapes: true},
		{proxies: hops, peer: "10.0.0.1:1", forwarded: "203.0.113.9"},
	} {
		r := served("/")
		r.RemoteAddr = c.peer
		r.Header.Set("X-Forwarded-For", c.forwarded)
		assert.Equal(t, c.skipped, !load(t, c.proxies+api("{limit: 0/hour, skip: "+office+"}")).refuses(r), "%+v", c)
		assert.Equal(t, c.escapes, !load(t, c.proxies+api("{limit: 0/hour, only: "+office+"}")).refuses(r), "%+v", c)
	}
}

func TestOnly(t *testing.T) {
	a := load(t, api(`{limit: 0/hour, skip: internal, only: [
		{key: {query: model}, is: [Large, 007], has: {query: stream}}, {has: [{query: a}, {query: b}]}]}`))
	for query, counted := range map[string]bool{
		"":                                 false,
		"model=large":                      false,
		"model=small&stream=1":             false,
		"model=lARGE&stream=1":             true,
		"model=7&stream=1":                 true,
		"model=small&model=large&stream=1": true,
		"model=small&model=large":          false,
		"a=1":                              false,
		"a=1&b=1":                          true,
	} {
		r := served("/?" + query)
		assert.Equal(t, counted, a.refuses(r), query)
		r.Header.Set("Internal", "1")
		assert.False(t, a.refuses(r), "skip wins")
	}
	assert.Empty(t, a.logged())
}

func TestAValueThatCanNeverBeReadIsLoggedOnce(t *testing.T) {
	a := load(t, api("{limit: 0/hour, skip: {has: {value: admin}}}"))
	r := served("/")
	r = r.WithContext(context.WithValue(r.Context(), "admin", false)) //nolint:staticcheck,revive // as a file names it
	assert.True(t, a.refuses(r))
	assert.True(t, a.refuses(r))
	lines := a.logged()
	require.Len(t, lines, 1)
	assert.Contains(t, lines[0], "limiters.api.rules[0].skip.has")
}

func TestOnlyKeepsAPresetsOwnSkip(t *testing.T) {
	a := load(t, `limiters: {api: {preset: {name: login, account: {username: {field: user}},
		rules: {name: address, limit: 0/hour, only: {from: 192.0.2.1}}}}}`)
	assert.False(t, a.refuses(served("/")), "viewing the form is no attempt")
	assert.True(t, a.refuses(served("/?user=ann")))
}

func TestExplainAndCheckRoutesKnowExclusionsAndConditions(t *testing.T) {
	a := load(t, `limiters:
  api:
    skip: [{routes: GET /healthz}, {routes: /poll, has: user}]
    preset: {name: upload, routes: [/upload/*, "!GET /upload/status"]}
    rules:
      - {name: all, limit: 1/hour, routes: "!/open", skip: internal, only: [{from: 10.0.0.0/8}, {has: tenant}]}
`)
	const all = "limiter api, rule all (line 6): 1 per hour, by IP; only {from: 10.0.0.0/8} or {has: tenant}; " +
		"skip internal"
	assert.Empty(t, explain(t, a, "GET", "/healthz"))
	assert.Empty(t, explain(t, a, "GET", "/open"))
	assert.Equal(t, []string{all}, explain(t, a, "POST", "/healthz"))
	assert.Equal(t, []string{all}, explain(t, a, "GET", "/upload/status"))
	assert.Greater(t, len(explain(t, a, "POST", "/upload/status")), 1)
	assert.Equal(t, []string{all + " or {has: user, routes: /poll}"}, explain(t, a, "GET", "/poll"))

	err := a.CheckRoutes([]core.Endpoint{{Path: "/poll"}, {Path: "/upload/file"}})
	require.Error(t, err)
	assert.Len(t, strings.Split(err.Error(), "\n"), 3)
	assert.ErrorContains(t, err, `:3: limiters.api.skip[0].routes: "GET /healthz" matches no route`)
	assert.ErrorContains(t, err, `:4: limiters.api.preset.routes[1]: "!GET /upload/status" matches no route`)
	assert.ErrorContains(t, err, `:6: limiters.api.rules[0].routes: "!/open" matches no route`)
}

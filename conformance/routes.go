package conformance

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/policy"
)

var routeScenarios = []scenario{
	{name: "a rule meets only its routes, however they are spelled", run: routeSpellings},
	{name: "a rule's routes share its counter", run: routesShareACounter},
	{name: "a route's method picks requests, and GET covers HEAD", run: routeMethods},
	{name: "a catch-all covers whole segments", run: routeCatchAll},
	{name: "an unknown path meets the rules that name it, and those without Routes", run: routeUnknown},
	{name: "the rules of a route are one decision", run: routesAreOneDecision},
	{name: "Update swaps routed rules under traffic and keeps counts", run: routesUpdate},
	{name: "a policy file is reloaded under traffic, whole or not at all", run: routesReload},
}

const notItsRoute = "a rule must leave other routes alone"

func routed(name string, n int, routes ...string) core.Rule {
	return core.Rule{Name: name, Routes: routes, Limit: hourly(n)}
}

func routeSpellings(s *subject) {
	for _, last := range []string{"{id}", ":key", "{n:[0-9]+}/", "{id}/{$}", "*", "{rest...}"} {
		s.everywhere(rules(routed("r", 1, "/items/"+last, "/group/items/"+last, " get  /route/"+last)), func(a *site, prefix string) {
			a.send(prefix+"7").passes("a limit admits n").leaves(0, "a parameter may be spelled "+last)
			a.send(prefix + "%61").refused("no spelling of a path gets past its route")
			a.get().passes(notItsRoute).showsNoQuota(notItsRoute)
		})
	}
}

func routesShareACounter(s *subject) {
	a := s.global(rules(routed("r", 2, "/notes", "GET /notes", "/items/{id}")))
	a.get().leaves(1, "a rule is charged once, however many of its patterns match")
	a.send("/items/7").passes("a limit admits n")
	a.get().refused("a rule's routes share its counter")
	a.send("/group/items/7").passes(notItsRoute)
}

func routeMethods(s *subject) {
	a := s.global(rules(routed("read", 2, "GET /notes"), routed("write", 1, "POST /notes")))
	a.get().leaves(1, "a method picks its own rule")
	a.get(method(http.MethodHead)).leaves(0, "GET covers HEAD")
	a.get(method(http.MethodPost)).passes("a rule for GET leaves POST alone")
	a.get(method(http.MethodPost)).refused("a method picks its own rule")
	a.get(method(http.MethodPut)).passes(notItsRoute).showsNoQuota("a method that no pattern names meets no rule")
	assert.False(s, a.get(method("post")).ran, "a method in other letter case must not get past its rule")
}

func routeCatchAll(s *subject) {
	a := s.global(rules(routed("r", 2, "/group/*", "/notes/*", "/item/*")))
	a.send("/group/items/7").leaves(1, "a catch-all covers the routes under it")
	a.get().leaves(0, "a catch-all covers the route that it follows")
	a.send("/items/7").passes("a catch-all covers whole segments only")
}

func routeUnknown(s *subject) {
	a := s.global(rules(routed("routed", 0, "/group/*", "/items/*", "/unknown"), routed("all", 3)))
	for _, target := range []string{"/unknown", "/group/unknown", "/group/items"} {
		a.send(target).refused("a request that no handler matches meets the rules that name its path")
	}
	r := a.send("/other").leaves(2, "an unknown path meets the rules without Routes")
	require.Equal(s, http.StatusNotFound, r.status, r.explain(notItsRoute))
}

func routesAreOneDecision(s *subject) {
	a := s.global(rules(routed("notes", 1, "/notes"), routed("all", 3)))
	require.Equal(s, 1, a.passing(4), "a request meets every rule that matches")
	a.send("/items/7").leaves(1, "a request that a routed rule refuses costs nothing under the others")
}

func routesUpdate(s *subject) {
	const limit, requests = 20, 60
	a := s.global(rules(routed("kept", limit, "/notes")))
	update := func(list ...core.Rule) error {
		return a.limiter.Update(core.Config{Rules: list, Outage: core.OutageRefuse, StoreTimeout: patience})
	}
	passed := atOnce(requests, func(i int) *reply {
		list := []core.Rule{routed("other"+strconv.Itoa(i), 0, "/route/*"), routed("kept", limit, "GET /notes", "/group/*")}
		assert.NoError(s, update(list[i%2:]...))
		return a.get()
	})
	require.Equal(s, limit, passed, "updates under traffic must admit exactly the limit")

	require.NoError(s, update(routed("kept", limit+1, "/items/{id}")))
	a.get().passes("a route that an update drops is no longer limited")
	a.send("/items/7").passes("an update raises a limit at once").leaves(0, "a rule keeps its count when its routes change")
	require.Error(s, update(routed("kept", limit+9, "items")), "a wrong pattern fails an update")
	a.send("/items/7").refused("an update that fails changes nothing")
}

// policyText has a limiter for the whole router and one for its group, each with one routed rule.
const policyText = `limiters:
  %s: {outage: refuse, store_timeout: 1m, rules: [{routes: [%q], limit: %d/hour}]}
  %s: {outage: refuse, store_timeout: 1m, rules: [{routes: [%q], limit: %d/hour}]}
`

func routesReload(s *subject) {
	const limit, requests, inGroup = 20, 60, "/group/items/{id}"
	path, global, group := filepath.Join(s.TempDir(), "limits.yaml"), s.newName(), s.newName()
	save := func(route string, n int, groupRoute string, groupN int) {
		assert.NoError(s, os.WriteFile(path, fmt.Appendf(nil, policyText, global, route, n, group, groupRoute, groupN), 0o600))
	}
	save("/notes", limit, inGroup, 1)
	p, err := policy.Load(path, policy.Options{Store: s.store, Logger: slog.New(slog.NewTextHandler(&s.log, nil))})
	require.NoError(s, err)
	a := s.mount(App{Global: p.Limiter(global), Group: p.Limiter(group)})
	require.NoError(s, p.CheckRoutes([]core.Endpoint{{Path: "/notes"}, {Path: "/items/{id}"}, {Path: inGroup}}))
	a.send("/group/items/7").passes("a limit admits n")

	passed := atOnce(requests, func(i int) *reply {
		if i == 0 {
			for turn := range 10 {
				save([]string{"GET /notes", "/notes/*"}[turn%2], limit, inGroup, 1)
				assert.NoError(s, p.Reload())
			}
		}
		return a.get()
	})
	require.Equal(s, limit, passed, "reloads under traffic must admit exactly the limit")

	save("/items/{id}", limit+1, "/gruop/items/{id}", 2)
	require.ErrorContains(s, p.Reload(), "matches no route", "a route that the router lacks fails a reload")
	require.NoError(s, os.Truncate(path, 0))
	require.Error(s, p.Reload(), "an empty file fails a reload")
	a.get().refused("a reload that fails changes no limiter")
	a.send("/group/items/7").refused("a reload that fails changes no limiter")

	save("/items/{id}", limit+1, inGroup, 2)
	require.NoError(s, p.Reload())
	a.get().passes("a route that a reload drops is no longer limited")
	a.send("/items/7").passes("a reload raises a limit at once").leaves(0, "a reload keeps counts")
	a.send("/group/items/7").passes("a reload reaches every limiter").leaves(0, "a reload keeps counts")
}

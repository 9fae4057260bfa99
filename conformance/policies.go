package conformance

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core/policy"
)

var policyScenarios = []scenario{
	{name: "a policy's conditions pick requests", run: policyConditions},
	{name: "what can't be read doesn't escape a policy's only", run: policyUnreadable},
	{name: "a policy's limiter skips its routes, and nothing like them", run: policySkippedRoutes},
	{name: "a plan by route is found in any router's spelling", run: policyPlansByRoute},
	{name: "all spellings of a plan are one quota", run: policyPlanSpellings},
}

// policy mounts a file's one limiter, which has these fields, globally.
func (s *subject) policy(fields string) *site {
	s.Helper()
	name := s.newName()
	path := filepath.Join(s.TempDir(), "limits.yaml")
	text := fmt.Appendf(nil, "limiters: {%s: {outage: refuse, store_timeout: 1m, %s}}", name, fields)
	require.NoError(s, os.WriteFile(path, text, 0o600))
	p, err := policy.Load(path, policy.Options{Store: s.store, Logger: slog.New(slog.NewTextHandler(&s.log, nil))})
	require.NoError(s, err)
	return s.mount(App{Global: p.Limiter(name)})
}

func policyConditions(s *subject) {
	a := s.policy(`rules: [
		{name: visitors, limit: 1/hour, skip: [{from: 198.51.100.0/24}, {has: {value: user}}]},
		{name: office, limit: 2/hour, only: {from: 198.51.100.0/24}}]`)
	require.Equal(s, 1, a.passing(3), "a rule counts those whom it doesn't skip")
	require.Equal(s, 2, a.passing(3, from("198.51.100.7:1")), "from picks the rules of a network")
	a.get(inContext("user", "ann")).passes("has finds a value").showsNoQuota("only leaves others alone")
	a.get(header("X-Forwarded-For", "198.51.100.8")).refused("a client's own header earns no skip")
}

func policyUnreadable(s *subject) {
	const json = "application/json"
	a := s.policy(`rules: {limit: 1/hour, only: {key: {field: model}, is: [large]}}`)
	a.get(post(json, `{"model": "LARGE"}`)).passes("a limit admits n").leaves(0, "is ignores letter case")
	a.get(post(json, `{"model": "small"}`)).passes("only leaves other values alone")
	a.get().passes("only leaves a request without the value alone")
	a.get(post(json, `{"model": "small", "model": "large"}`)).refused("a value in doubt must not escape an only")
	a.get(post(json, `{"model": "large"}`), header("Content-Encoding", "br")).
		refused("a body that can't be read must not escape an only")
}

func policySkippedRoutes(s *subject) {
	a := s.policy(`skip: {routes: ["GET /items/{id}", /static/*]}, rules: {limit: 0/hour}`)
	a.send("/items/7").passes("a skipped route is never limited")
	a.send("/static/app.js").stopped(http.StatusNotFound, "the path decides where the router can't")
	a.send("/items/7", method(http.MethodPost)).refused("a skip is for its method alone")
	a.send("/group/items/7").refused("a skip is for its routes alone")
	a.send("/static/..;/notes").refused("a path that may lead elsewhere earns no skip")
	a.send("/STATIC/app.js").refused("a skipped route is matched exactly")
}

func policyPlansByRoute(s *subject) {
	for _, id := range []string{"{id}", ":key", "{n:[0-9]+}"} {
		a := s.policy(fmt.Sprintf(`rules: {routes: [/notes, /items/*, /group/*, "/hidden/{id}"],
			key: route, plan_by: route, limit: 1/hour,
			plans: {"/items/%s": 2/hour, "/group/items/%[1]s": 3/hour, "/hidden/%[1]s": 4/hour}}`, id))
		a.get().has(headerLimit, "1", "a route without a plan gets the rule's limit")
		a.send("/items/7").has(headerLimit, "2", "a plan's parameter may be spelled "+id)
		a.send("/group/items/7").has(headerLimit, "3", "a plan names a group's route by its whole path")
		a.send("/hidden/7").has(headerLimit, "4", "under a path match, the rule's pattern picks the plan")
	}
}

func policyPlanSpellings(s *subject) {
	a := s.policy(`rules: {key: [ip, {field: model}], plan_by: {field: model}, plans: {big-1: 2/hour}, limit: 9/hour}`)
	a.get(query("model=big-1")).leaves(1, "a field picks the plan")
	a.get(post("application/json", `{"model": "BIG-1"}`)).leaves(0, "all spellings of a plan share a counter")
	a.get(query("model=+Big-1")).refused("no spelling of a plan earns a counter of its own")
}

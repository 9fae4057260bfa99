package adaptertest

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

// A Site is an application with one limiter before all of these routes:
//
//	GET   /
//	POST  /login
//	GET   /items/{id}
//	GET   /files/*
//	GET   /reports             in a group that has middleware
//	GET   /reports/{id}/pdf    in the same
//	GET   /reportsmith
type Site func(*core.Limiter) (http.Handler, []core.Endpoint)

// named returns a rule for each pattern, with the pattern as its name.
func named(patterns ...string) (rules []core.Rule) {
	for _, pattern := range patterns {
		rules = append(rules, core.Rule{Name: pattern, Routes: []string{pattern}, Limit: core.FixedWindow(1<<30, time.Hour)})
	}
	return rules
}

// met returns the names of the rules that a request meets.
func met(h http.Handler, request string) (names []string) {
	method, target, _ := strings.Cut(request, " ")
	for i, part := range strings.Split(Send(h, method, target).Header().Get("RateLimit-Policy"), `"`) {
		if i%2 == 1 {
			names = append(names, part)
		}
	}
	return names
}

// Routes checks which rules each request meets, and the list of routes. SeesUnserved says
// that the limiter is mounted where a 404 or 405 passes through it.
func Routes(t *testing.T, site Site, seesUnserved bool) {
	limiter := core.MustNew(core.Config{Headers: core.HeadersIETF, Rules: named(
		"/*", "/", "POST /login/", "/login", "GET /items/:key", "/files/{path...}", "/reports/*", "/reports/{$}",
	)})
	app, routes := site(limiter)
	for range 2 { // the second time, from what was remembered
		for request, want := range map[string][]string{
			"GET /":              {"/*", "/"},
			"POST /login":        {"/*", "POST /login/", "/login"},
			"GET /items/7":       {"/*", "GET /items/:key"},
			"GET /items/login":   {"/*", "GET /items/:key"},
			"GET /files/a/b":     {"/*", "/files/{path...}"},
			"GET /reports":       {"/*", "/reports/*", "/reports/{$}"},
			"GET /reports/7/pdf": {"/*", "/reports/*"},
			"GET /reportsmith":   {"/*"},
		} {
			assert.Equal(t, want, met(app, request), request)
		}
		for request, want := range map[string][]string{
			"GET /unknown":         {"/*"},
			"GET /reports/7/nope":  {"/*", "/reports/*"},
			"GET /login":           {"/*", "/login"},
			"POST /reports":        {"/*", "/reports/*", "/reports/{$}"},
			"POST /reports/7/pdf":  {"/*", "/reports/*"},
			"MADEUP /items/7":      {"/*"},
			"OPTIONS /reportsmith": {"/*"},
		} {
			if !seesUnserved {
				want = nil
			}
			assert.Equal(t, want, met(app, request), request)
		}
	}

	require.NoError(t, limiter.CheckRoutes(routes))
	assert.Regexp(t, `^throttle: rule "POST /logni": "POST /logni" matches no route; the nearest is "POST /login"
.* "DELETE /items/{id}" matches no route; the nearest is "GET /items/(:id|{id})"
.* "/report/\*" matches no route; the nearest is "/reports/?"
.* "/files/a" matches no route; .* nothing inside the catch-all "/files/.*"$`,
		core.CheckRoutes(named("POST /logni", "/items/{id}", "DELETE /items/{id}", "/report/*", "/files/a"), routes).Error())
}

// RoutedAllocations checks what 500 routed rules allocate for target, beyond one plain rule.
func RoutedAllocations(t *testing.T, site Site, target string, most float64) {
	rules := named("GET /items/{id}", "/reports/*", "/reportsmith")
	for len(rules) < 500 {
		rules = append(rules, named(fmt.Sprintf("GET /other/%d/*", len(rules)))...)
	}
	count := func(rules ...core.Rule) float64 {
		app, _ := site(core.MustNew(core.Config{Rules: rules}))
		count, header := allocations(app, target)
		require.NotEmpty(t, header.Get("X-RateLimit-Remaining"))
		return count
	}
	assert.LessOrEqual(t, count(rules...)-count(core.Rule{Limit: rules[0].Limit}), most, target)
}

// Blind checks a limiter that is mounted where it can't see the route /notes.
func Blind(t *testing.T, build func(*core.Limiter) http.Handler) {
	var log strings.Builder
	app := build(core.MustNew(core.Config{
		Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Skip:   func(r core.Request) bool { return r.Route() == "/healthz" },
		Rules:  []core.Rule{{Routes: []string{"/notes"}, Key: core.Route(), Limit: core.FixedWindow(1, time.Hour)}},
	}))
	assert.Equal(t, http.StatusOK, Get(app, "/notes").Code)
	assert.Equal(t, http.StatusTooManyRequests, Get(app, "/notes").Code, "the path decides")
	assert.Equal(t, 1, strings.Count(log.String(), "\n"), log.String())
	assert.Contains(t, log.String(), "Request.Route is empty, since the limiter is mounted where it can't see the route")
}

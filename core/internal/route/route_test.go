package route_test

import (
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core/internal/route"
)

func at(path string, syntax route.Syntax) route.Route {
	return route.New(route.Endpoint{Method: "GET", Path: path, Syntax: syntax})
}

func TestCovers(t *testing.T) {
	common := func(path string) route.Route { return at(path, route.Common) }
	colons := func(path string) route.Route { return at(path, route.Colons) }
	mux := func(path string) route.Route { return at(path, route.ServeMux) }
	for _, c := range []struct {
		routes    []route.Route
		do, doNot []string
	}{
		{
			[]route.Route{common("/items/{id}"), common("/items/{n:[^/]{1,3}.*}/"), colons("/items/:key"), mux("example.com/items/{id}/{$}")},
			[]string{"/items/{id}", "/items/:x", " get \t/items/{x:\\d +}/\r\n", "/items/{id}/{$}", "/items/*", "/items/{id}/*", "/*"},
			[]string{"/items", "/items/7", "/Items/{id}", "/item/*", "POST /items/{id}", "HEAD /items/{id}", "/"},
		},
		{
			[]route.Route{common("/files/*"), colons("/files/*path"), colons("/files*"), mux("/files/{path...}"), mux("/files/")},
			[]string{"/files/*", "/files/**", "/files/*rest", "/files/{rest...}", "/*"},
			[]string{"/files", "/files/{name}", "/files/a/*"},
		},
		{[]route.Route{mux("/files/")}, []string{"/files/"}, []string{"/files/{$}"}},
		{[]route.Route{common("/"), colons("/"), mux("/{$}")}, []string{"/", "/{$}", "/*"}, []string{"/{id}"}},
		{[]route.Route{common("/v{n}/a"), colons("/v:version/a")}, []string{"/v{x}/a"}, []string{"/{x}/a"}},
		{[]route.Route{colons("/v:version/a")}, []string{"/v:version/a"}, nil},
		{[]route.Route{common("/jobs/{id}:stop"), colons(`/jobs/:id\:stop`)}, []string{"/jobs/{x}:stop"}, []string{"/jobs/{x}:start", "/jobs/{x}"}},
	} {
		for want, texts := range map[bool][]string{true: c.do, false: c.doNot} {
			for _, text := range texts {
				pattern, err := route.Parse(text)
				require.NoError(t, err)
				for _, r := range c.routes {
					assert.Equal(t, want, pattern.Covers(r), "%q and %v", text, r)
				}
			}
		}
	}
}

func TestWrongPatterns(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "first slash",
		"login":                   "first slash",
		"POST/login":              "first slash",
		"POST items/7":            "first slash",
		"example.com/login":       "no host",
		"PSOT /login":             "no HTTP method",
		"GET,POST /login":         "no HTTP method",
		"ANY /login":              "none for all methods",
		"/login POST":             "a space",
		"/a, /b":                  "its own entry",
		"/items/{id":              "no partner",
		"/items/id}":              "no partner",
		"/items/<id>":             `"{id}"`,
		"/items?page=1":           "no query",
		"/a/*/b":                  "put that last",
		"/a/*.png":                "put that last",
		"/a/{rest...}/b":          "put that last",
		"/a/{$}/b":                "put that last",
		"/api/login*":             `as in "/api/login/*"`,
		"/api/v{rest...}":         "whole segments",
		"/api/*-export":           "put that last",
		"/api/*2":                 "put that last",
		"/api/***":                "put that last",
		"!":                       "first slash",
		"GET !/healthz":           `"!" first`,
		"GET ! /healthz":          `"!" first`,
		"!!/healthz":              `"!" first`,
		"!/a/{id:[0-9}":           "missing closing ]",
		strings.Repeat("/a", 600): "at most 1024",
	} {
		_, err := route.Parse(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestAPathMeetsAPattern(t *testing.T) {
	for _, c := range []struct {
		pattern, path string
		// route is what a Route key is on Gin, and id the parameter of that name.
		route, id string
	}{
		{"/items/{id:[0-9]+}", "/Items/Seven/", "/items/:id", "Seven"},
		{"/items/:id/", "/items/a%2Fb", "/items/:id/", "a/b"},
		{"/v{id}/items", "/V2/items.json", "/v:id/items", "2"},
		{"/jobs/{id}:stop", "/jobs/a:b:STOP", "/jobs/:id:stop", "a:b"},
		{"/jobs/{id}:stop", "/jobs/7:stop.json", "/jobs/:id:stop", "7"},
		{"/files/{id}.{type}", "/files/a.json", "/files/:id.:type", "a"},
		{"/{from}to{id}", "/aTOb", "/:fromto:id", "b"},
		{"/items/{id}", "/items/1.2.3", "/items/:id", "1.2.3"},
		{"/items/{id}", "/items/7.a@example.com", "/items/:id", "7.a@example.com"},
		{"/items/{id}", "/items/7.1", "/items/:id", "7"},
		{"/items/{id}", "/items/7.", "/items/:id", "7"},
		{"/items/{id}", "/items/7." + strings.Repeat("x", 3000), "/items/:id", "7"},
		{"/items/{id}", "/items/7.anything", "/items/:id", "7"},
		{"/items/{id}", "/items/a.b.JSON.xml", "/items/:id", "a.b"},
		{"/items/{id}", "/items/.json", "/items/:id", ".json"},
		{"/report.csv", "/report.csv.tar.gz", "/report.csv", ""},
		{"/caf%C3%A9", "/CAF%C3%89", "/caf%C3%A9", ""},
		{"/desk", "/de%C5%BF%E2%84%AA", "/desk", ""},
		{"/{$}", "/", "/", ""},
		{"/files/{id...}", "/files/a/b/", "", "a/b"},
		{"/users/{id}/*", "/users/7", "", "7"},
	} {
		patterns, _, err := route.ParseAll([]string{c.pattern})
		require.NoError(t, err)
		u, err := url.ParseRequestURI(c.path)
		require.NoError(t, err)
		var m route.Match
		rules, err := route.NewTable([]route.Patterns{patterns}).Rules(route.Endpoint{Method: "POST", Syntax: route.Colons}, u, &m)
		require.NoError(t, err)
		assert.Equal(t, []int{0}, rules, c)
		counted, _ := m.Route(0)
		id, _, err := m.Param(0, "id")
		require.NoError(t, err, c)
		assert.Equal(t, []string{c.route, c.id}, []string{counted.Path, id}, c)
	}
}

func TestTheNarrowestPatternNamesTheRoute(t *testing.T) {
	patterns, _, err := route.ParseAll([]string{"/*", "/{a}/search", "/items/{id}", "/items/search", "/items/x{id}"})
	require.NoError(t, err)
	table := route.NewTable([]route.Patterns{patterns})
	for path, want := range map[string]string{
		"/items/search": "/items/search", "/Items/Search/": "/items/search", "/items/x1": "/items/x{id}",
		"/items/1": "/items/{id}", "/users/search": "/{a}/search", "/users": "",
	} {
		u, err := url.ParseRequestURI(path)
		require.NoError(t, err)
		var m route.Match
		_, err = table.Rules(route.Endpoint{Method: "GET", Syntax: route.ServeMux}, u, &m)
		require.NoError(t, err)
		counted, _ := m.Route(0)
		assert.Equal(t, want, counted.Path, path)
	}
}

func TestAMemoWorksEachRouteOutOnce(t *testing.T) {
	var memo route.Memo[route.Endpoint]
	calls := 0
	workOut := func(e route.Endpoint) route.Endpoint {
		calls++
		return e
	}
	for i := range 4000 {
		e := route.Endpoint{Path: "/" + strconv.Itoa(i%1000), Syntax: route.Syntax(i / 2000)}
		assert.Equal(t, e, memo.Get(e, workOut))
	}
	assert.Equal(t, 2000, calls)
}

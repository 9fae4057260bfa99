package core_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
)

// postBehind posts to the targets in turn, through a mux with these routes, under one rule of 1 an hour.
func postBehind(routes []string, rule core.Rule, targets ...string) (statuses []int) {
	rule.Limit = perHour(1)
	limiter := core.MustNew(core.Config{Rules: []core.Rule{rule}})
	mux := http.NewServeMux()
	for _, route := range routes {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			limiter.Admit(w, core.NewRequest(r, nil, nil))
		})
	}
	for _, target := range targets {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, target, nil))
		statuses = append(statuses, w.Code)
	}
	return statuses
}

func TestKeysAndExclusionsUnderAPath(t *testing.T) {
	type list = []string
	for name, c := range map[string]struct {
		router  list
		rule    core.Rule
		targets list
		want    []int
	}{
		"a client can't choose between a rule's routes": {
			list{"/"}, core.Rule{Routes: list{"/login", "/api/search"}, Key: core.Route()},
			list{"/login", "/api/search;%2F..%2F..%2Flogin", "/api/search"}, []int{200, 400, 200},
		},
		"a catch-all's own parameter is the router's": {
			list{"/files/{p...}"}, core.Rule{Routes: list{"/files/{p...}"}, Key: core.Param("p")},
			list{"/files/a/", "/files/%61/", "/files/a;b.txt", "/files/https:%2F%2Fx.org"}, []int{200, 429, 200, 200},
		},
		"a broad pattern leaves a narrow one its parameter": {
			list{"/api/"}, core.Rule{Routes: list{"/api/*", "/api/users/{id}/reset"}, Key: core.Param("id")},
			list{"/api/users/7/reset", "/api/users/8/reset", "/api/users/%37/reset"}, []int{200, 200, 429},
		},
		"a broad pattern leaves a narrow one its route": {
			list{"/api/"}, core.Rule{Routes: list{"/api/*", "/api/login"}, Key: core.Route()},
			list{"/api/login", "/api/a", "/api/b", "/api/LOGIN"}, []int{200, 200, 429, 429},
		},
		"a route is spelled as a request's Pattern is": {
			list{"POST /login", "/"}, core.Rule{Routes: list{"POST /login"}, Key: core.Route()},
			list{"/login", "/LOGIN"}, []int{200, 429},
		},
		"a path earns no exclusion for another route": {
			list{"/poll/{id}", "/poll/a..b"}, core.Rule{Routes: list{"!/poll/{id}"}},
			list{"/poll/7", "/poll/x..y", "/poll/a..b", "/poll/a..b"}, []int{200, 200, 200, 429},
		},
		"an exclusion keeps to its regular expression": {
			list{"/", "/vote/{name}"}, core.Rule{Routes: list{"!/poll/{id:[0-9]+}", "!/vote/{id:[0-9]+}"}},
			list{"/poll/export", "/poll/7", "/poll/7x", "/vote/export"}, []int{200, 200, 429, 429},
		},
	} {
		assert.Equal(t, c.want, postBehind(c.router, c.rule, c.targets...), name)
	}
}

func TestAnExclusionOfACatchAllNeedsItsStar(t *testing.T) {
	router := []core.Endpoint{{Path: "/static/", Syntax: core.SyntaxServeMux}}
	assert.ErrorContains(t, core.CheckRoutes([]core.Rule{routedRule("r", "!/static/")}, router), "end it with a *")
	assert.NoError(t, core.CheckRoutes([]core.Rule{routedRule("r", "!/static/*")}, router))
}

package chithrottle

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"
)

// pathChangers are Chi's middleware that do nothing but change the path to route
// by. They go by name, since their package mounts pprof on http.DefaultServeMux.
var pathChangers = []string{
	"github.com/go-chi/chi/v5/middleware.CleanPath",
	"github.com/go-chi/chi/v5/middleware.StripSlashes",
	"github.com/go-chi/chi/v5/middleware.URLFormat",
}

// changedPath returns the path that router will route by, once its middleware
// behind the limiter has run. Without a change, that is rest.
func (rs *routes) changedPath(router chi.Routes, routed *chi.Context, r *http.Request, rest string) string {
	path := r.URL.Path
	if !strings.Contains(path, ".") && !strings.Contains(path, "//") && !strings.HasSuffix(path, "/") {
		return rest
	}
	all, changers := rs.mounts.changersOf(router)
	if rs.router != nil || routed.RoutePath == "" { // none of them has changed anything yet
		changers = all
	}
	if len(changers) == 0 {
		return rest
	}
	trial := &chi.Context{RoutePath: routed.RoutePath}
	changers.HandlerFunc(func(http.ResponseWriter, *http.Request) {}).
		ServeHTTP(nil, r.WithContext(context.WithValue(r.Context(), chi.RouteCtxKey, trial)))
	return cmp.Or(trial.RoutePath, rest)
}

// changersOf is findChangers, remembered where the router's mounts are.
func (m *mounts) changersOf(router chi.Routes) (all, behindLimiter chi.Middlewares) {
	if _, cacheable := router.(*chi.Mux); !cacheable {
		return findChangers(router.Middlewares())
	}
	subs := m.of(router)
	return subs.changers, subs.changersBehindLimiter
}

// findChangers returns the pathChangers among a router's middleware, and those of
// them that follow its last limiter.
func findChangers(middlewares chi.Middlewares) (all, behindLimiter chi.Middlewares) {
	limited := false
	for _, middleware := range middlewares {
		switch name := nameOf(middleware); {
		case name == nameOf(guard{}.wrap):
			limited = true
			behindLimiter = nil
		case slices.Contains(pathChangers, name):
			all = append(all, middleware)
			if limited {
				behindLimiter = append(behindLimiter, middleware)
			}
		}
	}
	return all, behindLimiter
}

func nameOf(middleware func(http.Handler) http.Handler) string {
	return runtime.FuncForPC(reflect.ValueOf(middleware).Pointer()).Name()
}

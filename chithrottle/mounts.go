package chithrottle

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-chi/chi/v5"
)

// mounts remembers the sub-routers of each router, which Chi is slow to list.
type mounts struct {
	byRouter sync.Map // *chi.Mux to *subRouters
	// first spares the outermost router, which every request asks for, the look-up.
	first atomic.Pointer[subRouters]
}

type subRouters struct {
	of           *chi.Mux
	byMountPoint map[string]chi.Routes
	// outline has the same patterns, but its mounts lead nowhere. Chi allocates to go
	// through a mount, and not to find one. It is nil without mounts.
	outline *chi.Mux
	// atRoot are the patterns, /a and /a/, that only lead to a sub-router's "/".
	atRoot map[string]*chi.Mux
	// The changers are the router's own middleware that change the path.
	changers, changersBehindLimiter chi.Middlewares
}

// next returns the router that has yet to route the request, or nil if none has.
func (m *mounts) next(routed *chi.Context) chi.Routes {
	router := routed.Routes
	for _, pattern := range routed.RoutePatterns {
		router = m.of(router).byMountPoint[mountPoint(pattern)]
		if router == nil {
			break
		}
	}
	return router
}

// descend returns the whole route of path in a router that is mounted at prefix.
// It is Chi's Find, but that stops short of a sub-router's "/".
func (m *mounts) descend(router *chi.Mux, trial *chi.Context, method, path, prefix string) string {
	subs := m.of(router)
	if sub, pattern, rest := subs.findMount(trial, path); sub != nil {
		if route := m.descend(sub, trial, method, rest, join(prefix, pattern)); route != "" {
			return route
		}
	}
	trial.Reset()
	pattern := router.Find(trial, method, path)
	if pattern == "" {
		return ""
	}
	for _, step := range trial.RoutePatterns {
		if sub := subs.atRoot[step]; sub != nil {
			return m.descend(sub, trial, method, "/", join(prefix, pattern))
		}
		if sub, ok := subs.byMountPoint[mountPoint(step)].(*chi.Mux); ok {
			subs = m.of(sub)
		}
	}
	return join(prefix, pattern)
}

// findMount returns the router that gets path whatever the method, if one does, with the
// pattern of its mount and the rest of the path.
func (subs *subRouters) findMount(trial *chi.Context, path string) (sub *chi.Mux, pattern, rest string) {
	if subs.outline == nil {
		return nil, "", ""
	}
	trial.Reset()
	pattern = subs.outline.Find(trial, http.MethodGet, path)
	sub, ok := subs.byMountPoint[mountPoint(pattern)].(*chi.Mux)
	if !ok || !strings.HasSuffix(pattern, "/*") {
		return nil, "", ""
	}
	return sub, pattern, path[len(path)-len(trial.URLParam("*"))-1:]
}

func (m *mounts) of(router chi.Routes) *subRouters {
	mux, cacheable := router.(*chi.Mux)
	if first := m.first.Load(); first != nil && first.of == mux {
		return first
	}
	if subs, ok := m.byRouter.Load(mux); ok {
		return subs.(*subRouters)
	}
	subs := listSubRouters(routesOf(router))
	subs.changers, subs.changersBehindLimiter = findChangers(router.Middlewares())
	if cacheable {
		subs.of = mux
		m.byRouter.Store(mux, subs)
		m.first.CompareAndSwap(nil, subs)
	}
	return subs
}

func listSubRouters(routes []chi.Route) *subRouters {
	subs := &subRouters{byMountPoint: map[string]chi.Routes{}, atRoot: map[string]*chi.Mux{}}
	for _, route := range routes {
		if route.SubRoutes == nil {
			continue
		}
		point := mountPoint(route.Pattern)
		subs.byMountPoint[point] = route.SubRoutes
		if sub, ok := route.SubRoutes.(*chi.Mux); ok && point != "" {
			subs.atRoot[point] = sub
			subs.atRoot[point+"/"] = sub
		}
	}
	for _, route := range routes {
		delete(subs.atRoot, route.Pattern) // it has a handler of its own
	}
	if len(subs.byMountPoint) > 0 {
		subs.outline = outlineOf(routes)
	}
	return subs
}

func outlineOf(routes []chi.Route) *chi.Mux {
	outline := chi.NewMux()
	for _, route := range routes {
		outline.Get(route.Pattern, http.NotFound)
		if point := mountPoint(route.Pattern); route.SubRoutes != nil && point != "" {
			outline.Get(point, http.NotFound)
			outline.Get(point+"/", http.NotFound)
		}
	}
	return outline
}

// mountPoint gives one name to the three patterns of a mount: /a, /a/ and /a/*.
func mountPoint(pattern string) string {
	return strings.TrimSuffix(strings.TrimSuffix(pattern, "*"), "/")
}

// joined spares each request from building its route's name again. It holds
// patterns only, so clients can't make it grow.
var joined sync.Map // [2]string to string

// join appends a sub-router's pattern to that of its mount, as Chi does.
func join(mount, pattern string) string {
	if mount == "" && (pattern == "/" || !strings.HasSuffix(pattern, "/")) {
		return pattern
	}
	route, ok := joined.Load([2]string{mount, pattern})
	if !ok {
		route = (&chi.Context{RoutePatterns: []string{mount, pattern}}).RoutePattern()
		joined.Store([2]string{mount, pattern}, route)
	}
	return route.(string)
}

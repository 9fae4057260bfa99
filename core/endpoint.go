package core

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/throttle/throttle/core/internal/route"
)

// An Endpoint is one of a router's routes. Each adapter has a function that lists them.
type Endpoint struct {
	// Method is "" for a route that takes every method.
	Method string
	// Path is the route's pattern, as the router spells it.
	Path   string
	Syntax RouteSyntax
}

// A RouteSyntax says how a router spells its patterns.
type RouteSyntax = route.Syntax

const (
	// SyntaxCommon is that of [Rule].Routes, which takes in Chi's.
	SyntaxCommon RouteSyntax = route.Common
	// SyntaxColons is that of Gin and Echo, where any colon begins a parameter.
	SyntaxColons RouteSyntax = route.Colons
	// SyntaxServeMux is that of http.ServeMux, where a final slash is a catch-all.
	SyntaxServeMux RouteSyntax = route.ServeMux
)

func (e Endpoint) route() route.Route { return route.New(e.Method, e.Path, e.Syntax) }

// A RouteFinder is a [Framework] that can tell more of a route than its pattern.
// Only a limiter whose rules have Routes asks. Without it, the pattern is read in
// [SyntaxCommon], and "" means that no handler matches.
type RouteFinder interface {
	// FindRoute returns the request's method and the route that serves it, whose
	// Path is "" if no handler matches. Visible is false if the limiter is mounted
	// where that can't be known.
	FindRoute(native any) (endpoint Endpoint, visible bool)
}

func (r *Request) endpoint() (endpoint Endpoint, visible bool) {
	framework, native := r.inner().Framework()
	switch framework := framework.(type) {
	case RouteFinder:
		return framework.FindRoute(native)
	case nil:
		pattern := r.HTTP().Pattern
		path := pattern[max(strings.IndexByte(pattern, '/'), 0):]
		return Endpoint{Method: r.HTTP().Method, Path: path, Syntax: SyntaxServeMux}, path != ""
	default:
		return Endpoint{Method: r.HTTP().Method, Path: framework.Route(native)}, true
	}
}

// CheckRoutes is [CheckRoutes] for the limiter's rules. Call it at start-up, once
// the router has all its routes. From then on the limiter logs an error if it sees
// a catch-all that isn't among them, since that may hide the router from it.
func (l *Limiter) CheckRoutes(router []Endpoint) error {
	set := l.rules.Load()
	if set.routes != nil {
		set.routes.checked.Store(new(routesOf(router)))
	}
	return CheckRoutes(set.Rules, router)
}

func routesOf(router []Endpoint) []route.Route {
	routes := make([]route.Route, len(router))
	for i, endpoint := range router {
		routes[i] = endpoint.route()
	}
	return routes
}

// CheckRoutes returns an error with a line for each pattern in the rules' Routes
// that matches none of the router's routes, and so would limit nothing. The line
// names the nearest route. Call it before [Limiter.Update], which knows no router.
func CheckRoutes(rules []Rule, router []Endpoint) error {
	patterns, err := parseRoutes(rules)
	if err != nil {
		return configError(err)
	}
	routes := routesOf(router)
	var faults []error
	checked := map[route.Pattern]bool{} // each of a rule's Networks repeats its Routes
	for i := range rules {
		for _, pattern := range patterns[i] {
			if checked[pattern] {
				continue
			}
			checked[pattern] = true
			if err := pattern.Check(routes); err != nil {
				faults = append(faults, fmt.Errorf("throttle: rule %q: %w", cmp.Or(rules[i].Name, "default"), err))
			}
		}
	}
	return errors.Join(faults...)
}

// RulesFor returns those of the rules that a request for endpoint meets, whatever
// their Skip says. An empty Path is a request that no handler matches, and an
// empty Method gives the rules of all methods. A wrong pattern is an error.
func RulesFor(rules []Rule, endpoint Endpoint) ([]Rule, error) {
	patterns, err := parseRoutes(rules)
	if err != nil {
		return nil, configError(err)
	}
	var met []Rule
	r := endpoint.route()
	for i := range rules {
		if len(patterns[i]) == 0 || endpoint.Path != "" && meets(patterns[i], r) {
			met = append(met, rules[i])
		}
	}
	return met, nil
}

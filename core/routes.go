package core

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/throttle/throttle/core/internal/route"
	"github.com/throttle/throttle/core/internal/setting"
	"github.com/throttle/throttle/internal/memo"
)

// mostKnownRoutes is far more than a router has. It bounds an adapter that gives
// paths for routes.
const mostKnownRoutes = 1 << 16

// A routeTable finds the rules that a request meets. It works them out at a route's
// first request, so that later ones cost a look-up, however many rules there are.
type routeTable struct {
	rules    []*rule
	patterns [][]route.Pattern // of each rule
	// blind is what a request meets if the limiter can't see its route.
	blind []*rule
	// checked has the routes that CheckRoutes was last given, if it was called.
	checked atomic.Pointer[[]route.Route]

	known [route.Syntaxes]memo.Map[[]methodRules] // by a route's path
	size  atomic.Int64
}

// methodRules are the rules for one method on one route. The last of a list
// stands for all methods that no pattern names.
type methodRules struct {
	method string
	rules  []*rule
}

const otherMethod = "OTHER"

// newRouteTable returns nil if no rule has Routes.
func newRouteTable(set *ruleSet) (*routeTable, error) {
	if len(set.unrouted) == len(set.rules) {
		return nil, nil
	}
	patterns, err := parseRoutes(set.Rules)
	if err != nil {
		return nil, err
	}
	var first *rule
	for _, r := range set.rules {
		if len(r.Routes) > 0 && (first == nil || first.Shadow && !r.Shadow) {
			first = r
		}
	}
	blind := append([]*rule{set.withoutRoute(first)}, set.unrouted...)
	return &routeTable{rules: set.rules, patterns: patterns, blind: blind}, nil
}

func parseRoutes(rules []Rule) ([][]route.Pattern, error) {
	patterns := make([][]route.Pattern, len(rules))
	for i := range rules {
		for j, text := range rules[i].Routes {
			pattern, err := route.Parse(text)
			if err != nil {
				return nil, setting.InItem("Rules", i, setting.InItem("Routes", j, err))
			}
			patterns[i] = append(patterns[i], pattern)
		}
	}
	return patterns, nil
}

const routeUnseen = "the limiter is mounted where it can't see the route; " +
	"on Echo mount it with Use, not Pre, and otherwise inside the router or with no other middleware between them"

var errRouteUnseen = errors.New("the rule has Routes, but " + routeUnseen)

// withoutRoute stands in for r where its Routes can't be matched. It fails as a
// rule does whose key can't be read: with a logged 500, or only the log for a shadow.
func (set *ruleSet) withoutRoute(r *rule) *rule {
	failing := KeyFunc(func(Request) (string, error) { return "", errRouteUnseen })
	return set.newRule(Rule{Name: r.Name, Shadow: r.Shadow, Key: failing, Limit: Concurrent(0)})
}

// rulesFor returns the rules that req meets, in the Config's order.
func (set *ruleSet) rulesFor(req *Request) []*rule {
	if set.routes == nil {
		return set.rules
	}
	return set.routedRules(req)
}

func (set *ruleSet) routedRules(req *Request) []*rule {
	endpoint, visible := req.endpoint()
	switch {
	case !visible:
		return set.routes.blind
	case endpoint.Path == "":
		return set.unrouted
	}
	list := set.lookUp(endpoint)
	for i := range len(list) - 1 {
		// A route for every method takes "post" too, and its handler may.
		if strings.EqualFold(list[i].method, endpoint.Method) {
			return list[i].rules
		}
	}
	return list[len(list)-1].rules
}

func (set *ruleSet) lookUp(endpoint Endpoint) []methodRules {
	t := set.routes
	known := &t.known[endpoint.Syntax]
	if list, ok := known.Load(endpoint.Path); ok {
		return list
	}
	r := endpoint.route()
	list := t.match(r)
	if t.size.Add(1) > mostKnownRoutes {
		return list
	}
	// It is no 500, since the limiter may rightly serve a second router too.
	isNew := known.Add(strings.Clone(endpoint.Path), list)
	if checked := t.checked.Load(); isNew && checked != nil && r.IsCatchAllOutside(*checked) {
		set.logger().Error("throttle: the limiter sees a catch-all that CheckRoutes wasn't given, "+
			"and Routes limit nothing inside it; mount the limiter directly around the inner router, "+
			"or give CheckRoutes the routes of every router", "route", endpoint.Path)
	}
	return list
}

func (t *routeTable) match(r route.Route) (list []methodRules) {
	var methods []string
	for _, patterns := range t.patterns {
		for _, pattern := range patterns {
			if pattern.Method != "" && pattern.CoversPath(r) && !slices.Contains(methods, pattern.Method) {
				methods = append(methods, pattern.Method)
			}
		}
	}
	for _, r.Method = range append(methods, http.MethodHead, otherMethod) {
		entry := methodRules{method: r.Method}
		for i, patterns := range t.patterns {
			if meets(patterns, r) {
				entry.rules = append(entry.rules, t.rules[i])
			}
		}
		list = append(list, entry)
	}
	return list
}

// meets reports whether a request for r meets a rule with these patterns.
func meets(patterns []route.Pattern, r route.Route) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(p route.Pattern) bool { return p.Covers(r) })
}

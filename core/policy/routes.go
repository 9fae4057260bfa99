package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/core/internal/route"
)

// mostRouteMistakes keeps an error short, and the search for nearest routes quick.
const mostRouteMistakes = 20

// CheckRoutes returns an error with a line for each route in the file that the
// router lacks, and from then on refuses a reload that has one. Call it once the
// router has all its routes, with the list from its adapter, or with the lists of
// all routers joined.
func (p *Policy) CheckRoutes(router []core.Endpoint) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.router = make([]route.Route, len(router))
	for i, endpoint := range router {
		p.router[i] = route.New(route.Endpoint(endpoint))
	}
	return p.checkRoutes(p.file)
}

// checkRoutes needs p.mu.
func (p *Policy) checkRoutes(f *file) error {
	if p.router == nil {
		return nil
	}
	var mistakes []error
	checked := map[*node]bool{nil: true} // a preset's rules share their routes
	for _, d := range f.limiters {
		for i := range d.rules {
			list := d.rules[i].routes
			if checked[list] {
				continue
			}
			checked[list] = true
			for _, n := range list.items() {
				if err := p.checkRoute(n.text); err != nil {
					mistakes = append(mistakes, p.inFile(n.mistake("%v", err)))
				}
				if len(mistakes) == mostRouteMistakes {
					return errors.Join(mistakes...)
				}
			}
		}
	}
	return errors.Join(mistakes...)
}

func (p *Policy) checkRoute(text string) error {
	pattern, err := route.Parse(text)
	if err != nil || p.router == nil {
		return err
	}
	return pattern.Check(p.router)
}

// A Match is a rule that a route meets.
type Match struct {
	Limiter, Rule string
	// Line is where the rule begins in the file.
	Line int
	// Summary gives the rule's limit and key in words.
	Summary string
}

// String returns the match as a line for people.
func (m Match) String() string {
	return fmt.Sprintf("limiter %s, rule %s (line %d): %s", m.Limiter, m.Rule, m.Line, m.Summary)
}

// Explain returns the rules that a request meets, in the file's order, if it passes
// through their limiters and isn't skipped. The pattern is a route such as
// "/items/{id}", and an empty method stands for all. After [Policy.CheckRoutes], a
// route that the router lacks is an error.
func (p *Policy) Explain(method, pattern string) ([]Match, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	endpoint := core.Endpoint{Method: strings.TrimSpace(method), Path: strings.TrimSpace(pattern)}
	if err := p.checkRoute(strings.TrimSpace(endpoint.Method + " " + endpoint.Path)); err != nil {
		return nil, fmt.Errorf("throttle: %w", err)
	}
	var matches []Match
	for _, d := range p.file.limiters {
		for i := range d.rules {
			met, err := core.RulesFor(d.config.Rules[i:i+1], endpoint)
			if err != nil {
				return nil, err
			}
			if r := &d.rules[i]; len(met) > 0 {
				matches = append(matches, Match{d.config.Name, r.Name, r.node.line, r.summary()})
			}
		}
	}
	return matches, nil
}

func (r *rule) summary() string {
	limit := r.Limit.String()
	if r.LimitFunc != nil {
		limit = "the limit from " + r.node.child("limit_func").text
	}
	parts := []string{limit + ", by " + cmp.Or(strings.Join(key.Key(r.Key).Labels(), " and "), "Global")}
	for _, plan := range slices.Sorted(maps.Keys(r.plans)) {
		parts = append(parts, fmt.Sprintf("plan %s: %s", plan, r.plans[plan]))
	}
	for _, network := range r.Networks {
		parts = append(parts, fmt.Sprintf("IPv6 /%d: times %d", network.Bits, network.Times))
	}
	if cost := r.node.child("cost"); cost != nil {
		parts = append(parts, "cost "+cost.text)
	}
	if r.Overshoot > 0 {
		parts = append(parts, fmt.Sprint("overshoot ", r.Overshoot))
	}
	if r.Shadow {
		parts = append(parts, "shadow")
	}
	return strings.Join(parts, "; ")
}

package route

import (
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/throttle/throttle/internal/memo"
)

// mostKnownRoutes is far more than a router has. It bounds an adapter that gives
// paths for routes.
const mostKnownRoutes = 1 << 16

// A Table finds the rules that a request meets, and names them by their index. It works
// a route's out at its first request, so that later ones cost a look-up. It is safe for
// concurrent use.
type Table struct {
	rules []Patterns
	tree  tree
	// everywhere are the rules that name no route, but may leave some out.
	everywhere []int

	known [syntaxes]memo.Map[*knownRoute] // by a route's path
	size  atomic.Int64
}

type knownRoute struct {
	Route
	// byMethod ends with otherMethod's.
	byMethod []methodRules
}

type methodRules struct {
	method string
	// included are the rules whose patterns cover the route, and met those of them that don't leave it out.
	included, met []int
}

// NewTable returns the table of these rules.
func NewTable(rules []Patterns) *Table {
	t := &Table{rules: rules}
	for i, ps := range rules {
		if ps.NameNone() {
			t.everywhere = append(t.everywhere, i)
		}
		for _, p := range ps.included {
			t.tree.add(i, p)
		}
	}
	return t
}

// Rules returns, in order, the rules that a request for u meets if the router gives it e.
// The list is only for reading, and may be m's memory. After [ErrTooManyReadings] it has
// the rules that name no route.
func (t *Table) Rules(e Endpoint, u *url.URL, m *Match) ([]int, error) {
	m.Reset()
	included := t.everywhere
	var picked *Route
	if e.Path != "" {
		known := t.lookUp(e)
		rules := known.rulesOf(e.Method)
		if !known.catchAll && !mayLeadElsewhere(u.Path) {
			return rules.met, nil
		}
		included, picked = rules.included, &known.Route
	}
	m.syntax = e.Syntax
	m.comparison = comparison{method: e.Method, picked: picked}
	m.byRouter = included
	if err := m.findPatterns(&t.tree, u); err != nil {
		return t.everywhere, err
	}

	m.rules = append(m.rules, included...)
	for _, hit := range m.hits {
		m.rules = append(m.rules, hit.rule)
	}
	slices.Sort(m.rules)
	m.rules = slices.DeleteFunc(slices.Compact(m.rules), func(i int) bool { return m.isLeftOut(t.rules[i].excluded) })
	return m.rules, nil
}

func (t *Table) lookUp(e Endpoint) *knownRoute {
	if known, ok := t.known[e.Syntax].Load(e.Path); ok {
		return known
	}
	e.Path = strings.Clone(e.Path)
	known := &knownRoute{Route: New(e)}
	r := known.Route
	for _, r.Method = range methodsOn(r, t.rules...) {
		rules := methodRules{method: r.Method}
		for i, ps := range t.rules {
			if !ps.include(r) {
				continue
			}
			rules.included = append(rules.included, i)
			if !ps.exclude(r) {
				rules.met = append(rules.met, i)
			}
		}
		known.byMethod = append(known.byMethod, rules)
	}
	if t.size.Add(1) <= mostKnownRoutes {
		t.known[e.Syntax].Add(e.Path, known)
	}
	return known
}

func (k *knownRoute) rulesOf(method string) *methodRules {
	last := len(k.byMethod) - 1
	for i := range last {
		if strings.EqualFold(k.byMethod[i].method, method) {
			return &k.byMethod[i]
		}
	}
	return &k.byMethod[last]
}

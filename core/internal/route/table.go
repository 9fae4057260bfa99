package route

import (
	"net/url"
	"slices"
	"strings"
)

// A Table finds the rules that a request meets, and names them by their index. It works
// a route's out at its first request, so that later ones cost a look-up. It is safe for
// concurrent use.
type Table struct {
	rules []Patterns
	tree  tree
	// everywhere are the rules that name no route, but may leave some out.
	everywhere []int

	known Memo[*knownRoute]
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
// The list is only for reading, and may be m's memory. After an error, which says that the
// path has too many readings, it has the rules that name no route.
func (t *Table) Rules(e Endpoint, u *url.URL, m *Match) ([]int, error) {
	m.reset()
	included := t.everywhere
	var picked *Route
	var placed methodRules
	if e.Path != "" {
		known := t.known.Get(e, t.workOut)
		rules := known.rulesOf(e.Method)
		if !known.catchAll && !mayLeadElsewhere(u.Path) {
			return rules.met, nil
		}
		included = rules.included
		picked = &known.Route
		if !known.catchAll {
			placed = *rules
		}
	}
	m.syntax = e.Syntax
	m.comparison = comparison{method: e.Method, picked: picked}
	if err := m.findHits(&t.tree, u, placed.included); err != nil {
		return t.everywhere, err
	}

	m.rules = append(m.rules, included...)
	for _, hit := range m.hits {
		m.rules = append(m.rules, hit.rule)
	}
	slices.Sort(m.rules)
	m.rules = slices.DeleteFunc(slices.Compact(m.rules), func(i int) bool {
		// The handler of a route will run, so its path can cancel an exclusion, but not earn one.
		return !hasRule(placed.met, i) && m.isLeftOut(t.rules[i].excluded)
	})
	return m.rules, nil
}

func hasRule(sorted []int, rule int) bool {
	_, found := slices.BinarySearch(sorted, rule)
	return found
}

func (t *Table) workOut(e Endpoint) *knownRoute {
	known := &knownRoute{Route: New(e)}
	r := known.Route
	for _, method := range methodsOn(r, t.rules...) {
		r.Method = method
		rules := methodRules{method: method}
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

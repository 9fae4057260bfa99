package route

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"
)

// A Match is what patterns have made of one request's path. It is empty if the router
// has placed the request, and keeps its memory from one request to the next.
type Match struct {
	syntax     Syntax
	comparison comparison
	readings   []string
	// hits has each rule's narrowest pattern for each reading, in the order of the rules.
	hits []hit

	rules      []int
	candidates []rulePattern
}

// A hit is a pattern that matches a reading.
type hit struct {
	rulePattern
	reading int
}

func (m *Match) reset() {
	m.readings = m.readings[:0]
	m.hits = m.hits[:0]
	m.rules = m.rules[:0]
}

// findHits leaves out the placed rules, whose keys read what the router gives their route's handler.
func (m *Match) findHits(t *tree, u *url.URL, placed []int) (err error) {
	m.readings, err = appendReadings(m.readings, u)
	if err != nil {
		return err
	}
	for i, reading := range m.readings {
		m.candidates = t.appendCandidates(m.candidates[:0], strings.TrimSuffix(reading, "/"))
		for _, candidate := range m.candidates {
			if !hasRule(placed, candidate.rule) && candidate.pattern.matchesPath(reading, m.comparison, nil) {
				m.hits = append(m.hits, hit{candidate, i})
			}
		}
	}
	slices.SortStableFunc(m.hits, func(a, b hit) int {
		if order := cmp.Or(a.rule-b.rule, a.reading-b.reading); order != 0 {
			return order
		}
		return compareWidths(a.pattern, b.pattern)
	})
	m.hits = slices.CompactFunc(m.hits, func(a, b hit) bool { return a.rule == b.rule && a.reading == b.reading })
	return nil
}

func (m *Match) hitsOf(rule int) []hit {
	byRule := func(h hit, rule int) int { return h.rule - rule }
	start, _ := slices.BinarySearchFunc(m.hits, rule, byRule)
	end, _ := slices.BinarySearchFunc(m.hits, rule+1, byRule)
	return m.hits[start:end]
}

// isLeftOut reports whether every reading is exactly one of the exclusions.
func (m *Match) isLeftOut(exclusions []*Pattern) bool {
	for _, reading := range m.readings {
		if !slices.ContainsFunc(exclusions, func(p *Pattern) bool { return p.leavesOut(reading, m.comparison) }) {
			return false
		}
	}
	return true
}

var errInDoubt = errors.New("the readings of the path differ")

// Route returns the route that a rule counts the request under, which has no Path if that is
// the router's. It is an error if the path can be read as two of the rule's routes.
func (m *Match) Route(rule int) (Endpoint, error) {
	var found Endpoint
	for i, h := range m.hitsOf(rule) {
		var route Endpoint
		if !h.pattern.catchAll {
			route = Endpoint{Method: h.pattern.Method, Path: h.pattern.spelled(m.syntax)}
		}
		if i > 0 && route.Path != found.Path {
			return Endpoint{}, errInDoubt
		}
		found = route
	}
	return found, nil
}

// Param returns a parameter of the rule's pattern, with all its percent-encoding undone.
// It is not ok if the router's stands, and an error if it differs between readings.
func (m *Match) Param(rule int, name string) (value string, ok bool, err error) {
	var values []string
	for _, h := range m.hitsOf(rule) {
		i := slices.Index(h.pattern.names, name)
		if i < 0 {
			continue
		}
		// The rest of the path under the router's own catch-all is data, such as a file's name or a URL.
		isRest := h.pattern.catchAll && i == len(h.pattern.names)-1
		if picked := m.comparison.picked; isRest && picked != nil && h.pattern.coversPath(*picked) {
			return "", false, nil
		}
		values = values[:0]
		h.pattern.matchesPath(m.readings[h.reading], m.comparison, &values)
		found := decodeFully(values[i])
		if ok && found != value {
			return "", false, errInDoubt
		}
		value, ok = found, true
	}
	return value, ok, nil
}

func decodeFully(text string) string {
	for {
		decoded := decode(text, true)
		if decoded == text {
			return text
		}
		text = decoded
	}
}

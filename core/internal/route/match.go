package route

import (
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
	hits       []hit
	// byRouter are the rules that the router's route meets, in order.
	byRouter []int

	rules      []int
	candidates []listed
}

// A hit is a pattern that meets a reading.
type hit struct {
	listed
	reading int
}

// Reset empties the match.
func (m *Match) Reset() {
	clear(m.readings) // they are the client's text
	m.readings = m.readings[:0]
	m.hits = m.hits[:0]
	m.rules = m.rules[:0]
}

func (m *Match) findPatterns(t *tree, u *url.URL) (err error) {
	m.readings, err = appendReadings(m.readings, u)
	if err != nil {
		return err
	}
	for i, reading := range m.readings {
		m.candidates = t.appendCandidates(m.candidates[:0], strings.TrimSuffix(reading, "/"))
		for _, candidate := range m.candidates {
			if candidate.pattern.meets(reading, m.comparison, nil) {
				m.hits = append(m.hits, hit{candidate, i})
			}
		}
	}
	return nil
}

// isLeftOut reports whether every reading is exactly one of the exclusions.
func (m *Match) isLeftOut(exclusions []*Pattern) bool {
	exactly := m.comparison
	exactly.exact = true
	for _, reading := range m.readings {
		if !slices.ContainsFunc(exclusions, func(p *Pattern) bool { return p.meets(reading, exactly, nil) }) {
			return false
		}
	}
	return true
}

const anyReading = -1

// narrowest returns the rule's pattern that a router would pick for a reading, or nil.
func (m *Match) narrowest(rule, reading int) (best *Pattern) {
	for _, h := range m.hits {
		if h.rule == rule && (reading == anyReading || h.reading == reading) {
			if best == nil || h.pattern.isNarrowerThan(best) {
				best = h.pattern
			}
		}
	}
	return best
}

func (m *Match) isByRouter(rule int) bool {
	_, found := slices.BinarySearch(m.byRouter, rule)
	return found
}

// Route returns the route that a rule counts the request under. It is not ok if that is the router's.
func (m *Match) Route(rule int) (route string, ok bool) {
	p := m.narrowest(rule, anyReading)
	if p == nil || p.catchAll || m.isByRouter(rule) {
		return "", false
	}
	return p.spelled(m.syntax), true
}

// ErrParameterInDoubt is the error of a parameter that differs between a path's readings.
var ErrParameterInDoubt = errors.New("the parameter can be read in more than one way")

// Param returns a parameter of the rule's pattern, with all its percent-encoding undone.
// It is not ok if the router's stands.
func (m *Match) Param(rule int, name string) (value string, ok bool, err error) {
	if len(m.hits) == 0 {
		return "", false, nil
	}
	// A route's own handler reads what the router gives it. Under a catch-all, a service may read on.
	if m.isByRouter(rule) && (m.comparison.picked == nil || !m.comparison.picked.catchAll || len(m.readings) == 1) {
		return "", false, nil
	}
	for i, reading := range m.readings {
		p := m.narrowest(rule, i)
		if p == nil || !slices.Contains(p.names, name) {
			continue
		}
		var values []string
		p.meets(reading, m.comparison, &values)
		found := decodeFully(values[slices.Index(p.names, name)])
		if ok && found != value {
			return "", false, ErrParameterInDoubt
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

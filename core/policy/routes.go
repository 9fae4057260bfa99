package policy

import (
	"regexp"
	"sync"

	keys "github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/core/internal/route"
)

func routes(n *node) ([]string, error) {
	if len(n.items()) == 0 {
		return nil, n.mistake("the list is empty, which would limit every request; add a route, or leave the field out")
	}
	return listOf(func(n *node) (string, error) {
		_, err := pattern(n)
		return n.text, err
	})(n)
}

var secondRoute = regexp.MustCompile(`[,;]!?/`)

func pattern(n *node) (*route.Pattern, error) {
	if n.text == "" {
		return nil, n.wants(`a route in quotes, such as "POST /login"`)
	}
	if secondRoute.MatchString(n.text) {
		return nil, n.wants(`each route as an entry of a list, as in ["/a", "/b"]`)
	}
	p, err := route.Parse(n.text)
	if err != nil {
		return nil, n.mistake("%v", err)
	}
	return p, nil
}

// skippedRoutes are those in a limiter's skip. They are the exclusions of a table's only
// rule, so a request is for one of them if it doesn't meet that rule.
type skippedRoutes struct {
	patterns route.Patterns
	table    *route.Table
}

func readSkippedRoutes(n *node) (*skippedRoutes, error) {
	if len(n.items()) == 0 {
		return nil, n.mistake("the list is empty; add a route")
	}
	var exclusions []string
	for _, item := range n.items() {
		p, err := pattern(item)
		if err != nil {
			return nil, err
		}
		if p.Excludes {
			return nil, item.wants(`the route without "!", since "skip" leaves it out already`)
		}
		exclusions = append(exclusions, "!"+item.text)
	}
	patterns, wrong, err := route.ParseAll(exclusions)
	if err != nil {
		return nil, n.items()[wrong].mistake("%v", err)
	}
	return &skippedRoutes{patterns, route.NewTable([]route.Patterns{patterns})}, nil
}

var matches = sync.Pool{New: func() any { return new(route.Match) }}

func (s *skippedRoutes) test(req keys.Request) answer {
	match := matches.Get().(*route.Match)
	defer matches.Put(match)
	endpoint, _ := req.Settings().FindRoute(req)
	met, err := s.table.Rules(endpoint, req.HTTP().URL, match)
	if err != nil {
		return unknown
	}
	return answerOf(len(met) == 0)
}

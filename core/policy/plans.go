package policy

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/core"
	keys "github.com/throttle/throttle/core/internal/key"
)

// plans reads a limit for each plan, by the plan's name in lower case.
func plans(n *node) (map[string]core.Limit, error) {
	if n.kind != yaml.MappingNode || len(n.children) == 0 {
		return nil, n.wants("a limit for each plan, such as {pro: 600/minute}")
	}
	limits := map[string]core.Limit{}
	for _, child := range n.children {
		name := strings.ToLower(child.name)
		if _, repeated := limits[name]; repeated {
			return nil, child.mistake("the plan is repeated in other letter case; keep one of them")
		}
		var err error
		if limits[name], err = limit(child); err != nil {
			return nil, err
		}
	}
	return limits, nil
}

func (l *loader) planKey(n *node) (core.Key, error) {
	key, err := l.key(n)
	if parts := keys.Key(key).Parts(); err == nil && (len(parts) != 1 || !parts[0].IsText()) {
		err = n.wants("one key that reads the plan's name, such as {value: plan}")
	}
	return key, err
}

// byPlan returns a LimitFunc that gives others to a request whose plan is missing or not listed.
func byPlan(key core.Key, limits map[string]core.Limit, others core.Limit) func(core.Request) (core.Limit, error) {
	part := keys.Key(key).Parts()[0]
	return func(req core.Request) (core.Limit, error) {
		name, err := part.Text(keys.Request(req))
		if limit, ok := limits[strings.ToLower(strings.TrimSpace(name))]; ok {
			return limit, err
		}
		return others, err
	}
}

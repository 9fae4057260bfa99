package policy

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/internal/route"
	"github.com/throttle/throttle/stores"
)

// A rule is a core.Rule before its plans have become a LimitFunc.
type rule struct {
	core.Rule
	planBy core.Key
	plans  map[string]core.Limit
	// node is where the rule is written: the preset, if the file doesn't change it.
	node *node
	// routes is where those are written, if anywhere.
	routes *node
}

// readRule sets the fields that n has, and leaves the rest as a preset gave them.
func (l *loader) readRule(r *rule, n *node) error {
	err := fields{
		"name":       into(&r.Name, text),
		"routes":     into(&r.Routes, routes),
		"key":        into(&r.Key, l.key),
		"limit":      into(&r.Limit, limit),
		"limit_func": into(&r.LimitFunc, registered("LimitFuncs", l.LimitFuncs, nil)),
		"plan_by":    into(&r.planBy, l.planKey),
		"plans":      into(&r.plans, plans),
		"networks":   into(&r.Networks, listOf(network)),
		"cost":       into(&r.Cost, l.cost),
		"refund":     into(&r.RefundIf, statuses),
		"skip":       into(&r.Skip, l.skip),
		"overshoot":  into(&r.Overshoot, count),
		"block":      into(&r.Block, block),
		"challenge":  into(&r.Challenge, l.challenge),
		"overload":   into(&r.Overload, boolean),
		"hide_quota": into(&r.HideQuota, boolean),
		"shadow":     into(&r.Shadow, boolean),
	}.read(n)
	r.Name = cmp.Or(r.Name, "default")
	r.node = n
	r.routes = cmp.Or(n.child("routes"), r.routes)
	switch {
	case err != nil:
		return err
	case r.LimitFunc != nil && (n.child("limit") != nil || r.plans != nil):
		return n.child("limit_func").mistake(`it stands in place of "limit" and "plans"; keep one or the other`)
	case (r.plans == nil) != (n.child("plan_by") == nil):
		return n.mistake(`"plans" and "plan_by" go together; write both, as in "plan_by: {value: plan}" and "plans: {pro: 600/minute}"`)
	case r.LimitFunc != nil:
		r.Limit = core.Limit{}
	case r.Limit == core.Limit{} && r.plans != nil:
		return n.mistake(`"limit" is missing; add the one for callers who have none of the plans`)
	case r.Limit == core.Limit{}:
		return n.mistake(`"limit" is missing; add one, such as "limit: 600/minute"`)
	case r.plans != nil:
		return r.checkPlans()
	}
	return nil
}

// checkPlans does for plans what core does for a Limit, since it can't see into a LimitFunc.
func (r *rule) checkPlans() error {
	if r.RefundIf == nil && r.Block == (core.Block{}) && r.Overshoot == 0 {
		return nil
	}
	const wrong = `a limit "in flight" can't block or overshoot, and its slots always come back; give it a rule without "block", "overshoot" and "refund"`
	if r.Limit.Algorithm() == stores.AlgorithmConcurrent {
		return cmp.Or(r.node.child("limit"), r.node).mistake(wrong)
	}
	for _, plan := range r.node.child("plans").children {
		if r.plans[strings.ToLower(plan.name)].Algorithm() == stores.AlgorithmConcurrent {
			return plan.mistake(wrong)
		}
	}
	return nil
}

// limitOf returns the rule's limit for a plan.
func (r *rule) limitOf(plan string) core.Limit { return cmp.Or(r.plans[plan], r.Limit) }

func (r *rule) build() core.Rule {
	built := r.Rule
	if r.plans != nil {
		built.Limit = core.Limit{}
		built.LimitFunc = byPlan(r.planBy, r.plans, r.Limit)
	}
	return built
}

func routes(n *node) ([]string, error) {
	if len(n.items()) == 0 {
		return nil, n.mistake("the list is empty, which would limit every request; add a route, or leave the field out")
	}
	return listOf(func(n *node) (string, error) {
		if n.text == "" {
			return "", n.wants(`a route in quotes, such as "POST /login"`)
		}
		if _, err := route.Parse(n.text); err != nil {
			return "", n.mistake("%v", err)
		}
		return n.text, nil
	})(n)
}

func network(n *node) (network core.Network, err error) {
	err = fields{"bits": into(&network.Bits, count), "times": into(&network.Times, count)}.read(n, "bits", "times")
	return network, err
}

func block(n *node) (block core.Block, err error) {
	if n.kind == yaml.MappingNode {
		err = fields{"for": into(&block.For, duration), "max": into(&block.Max, duration)}.read(n, "for")
	} else {
		block.For, err = duration(n)
	}
	return block, err
}

func (l *loader) cost(n *node) (func(core.Request) (int, error), error) {
	if cost, ok := l.Costs[n.text]; ok {
		return cost, nil
	}
	cost, err := count(n)
	if err != nil || int64(cost) > stores.MaxCount {
		wanted := "a whole number of up to 15 digits, or a name that the program adds to Options.Costs"
		if len(l.Costs) > 0 {
			wanted += ": " + oneOf(l.Costs)
		}
		return nil, n.wants(wanted)
	}
	return func(core.Request) (int, error) { return cost, nil }, nil
}

var plainSkips = map[string]func(core.Request) bool{"preflight": core.IsPreflight}

// skip passes over a request that any of the named functions does.
func (l *loader) skip(n *node) (func(core.Request) bool, error) {
	skips, err := listOf(registered("Skips", l.Skips, plainSkips))(n)
	if len(skips) == 0 {
		return nil, err
	}
	return func(req core.Request) bool {
		for _, skip := range skips {
			if skip(req) {
				return true
			}
		}
		return false
	}, nil
}

func (l *loader) challenge(n *node) (core.Challenger, error) {
	return registered("Challenges", l.Challenges, nil)(n)
}

package policy

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/core"
	keys "github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/stores"
)

// plans reads a limit for each plan, by the plan's name in lower case.
func plans(n *node) (map[string]core.Limit, error) {
	if n.kind != yaml.MappingNode || len(n.children) == 0 {
		return nil, n.wants("a limit for each plan, such as {pro: 600/minute}")
	}
	limits := map[string]core.Limit{}
	for _, child := range n.children {
		parsed, err := limit(child)
		if err != nil {
			return nil, err
		}
		limits[strings.ToLower(child.name)] = parsed
	}
	return limits, nil
}

// readPlans checks the plans against the rule's other fields, and sets planNames.
func (r *rule) readPlans() error {
	if err := r.checkLimit(r.Limit, cmp.Or(r.node.child("limit"), r.node)); err != nil {
		return err
	}
	r.planNames = newChoice(r.planBy)
	for _, plan := range r.node.child("plans").children {
		if err := r.checkLimit(r.limitOf(plan.name), plan); err != nil {
			return err
		}
		isNew, err := r.planNames.add(plan.name, plan)
		if err != nil {
			return err
		}
		if !isNew {
			return plan.mistake("the plan is repeated in another spelling; keep one of them")
		}
	}
	return nil
}

// checkLimit does for a plan what core does for a Limit, since it can't see into a LimitFunc.
func (r *rule) checkLimit(limit core.Limit, n *node) error {
	needsPeriod := r.RefundIf != nil || r.Block != core.Block{} || r.Overshoot != 0
	if needsPeriod && limit.Algorithm() == stores.AlgorithmConcurrent {
		return n.mistake(`a limit "in flight" can't block or overshoot, and its slots always come back; ` +
			`give it a rule without "block", "overshoot" and "refund"`)
	}
	return nil
}

// limitOf returns the rule's limit for a plan.
func (r *rule) limitOf(plan string) core.Limit {
	return cmp.Or(r.plans[strings.ToLower(plan)], r.Limit)
}

// limitByPlan returns the rule's LimitFunc.
func (r *rule) limitByPlan() func(core.Request) (core.Limit, error) {
	names := r.planNames
	limits := map[string]core.Limit{"": r.Limit}
	for _, plan := range names.values {
		limits[plan.name] = r.limitOf(plan.name)
	}
	return func(req core.Request) (core.Limit, error) {
		plan, err := names.find(keys.Request(req))
		return limits[plan], err
	}
}

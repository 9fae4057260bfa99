package main

import (
	"fmt"
	"time"

	"github.com/throttle/throttle/core"
)

// observer follows "Your own observer" in docs/operations.md.
type observer struct {
	requests map[core.Outcome]int
	refused  []string
	hashes   map[uint64]bool
	kept     core.Counter
}

func (o *observer) Observe(limiter *core.Limiter) core.Hooks {
	o.requests, o.hashes = map[core.Outcome]int{}, map[uint64]bool{}
	rules := limiter.Rules()
	return core.Hooks{
		Request: func(outcome core.Outcome) { o.requests[outcome]++ },
		Rule: func(event core.RuleEvent) {
			if event.Outcome == core.OutcomeRefused {
				o.kept, o.hashes[event.KeyHash] = event.Counter(), true
				o.refused = append(o.refused, fmt.Sprintf("%s (%v) for %s", rules[event.Rule].Name, event.Limit, o.kept.String()))
			}
		},
		StoreCall: func(took time.Duration, err error) { fmt.Println("store call:", took, err) },
		Outage:    func(node string, cause error) { fmt.Println("outage:", node, cause) },
	}
}

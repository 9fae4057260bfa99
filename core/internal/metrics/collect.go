package metrics

import (
	"reflect"
	"slices"
	"strconv"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

// Collect reports each series of [Limiters]. It calls no shared store.
func (s *Set) Collect(report Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.names.Values() {
		c.collect(c.name, report)
	}
	waiting, down, memory := healthByName(s.limiters.Values())
	for name, length := range waiting {
		report(queueLength, float64(length), name)
	}
	for name, nodes := range down {
		slices.Sort(nodes)
		report(nodesDown, float64(len(slices.Compact(nodes))), name)
	}
	for labels, health := range memory {
		if health.Shared {
			report(unsent, float64(health.Unsent), labels.limiter)
			report(dropped, float64(health.Dropped), labels.limiter)
		}
		report(memoryKeys, float64(health.Memory.Keys), labels.limiter, labels.role)
		report(memoryBytes, float64(health.Memory.Bytes), labels.limiter, labels.role)
		report(memoryMaxBytes, float64(health.Memory.MaxBytes), labels.limiter, labels.role)
		report(memoryEvictions, float64(health.Memory.Evictions), labels.limiter, labels.role)
	}
}

func (c *counts) collect(limiter string, report Report) {
	for outcome := range c.requests {
		report(requests, float64(c.requests[outcome].Load()), limiter, core.Outcome(outcome).String())
	}
	for end := core.WaitPassed; int(end) < len(c.queueExits); end++ {
		report(queueExits, float64(c.queueExits[end].Load()), limiter, end.String())
	}
	if c.shared {
		report(storeErrors, float64(c.storeErrors.Load()), limiter)
		report(outages, float64(c.outages.Load()), limiter)
	}
	for labels, rule := range c.rules {
		if rule.users == 0 {
			delete(c.rules, labels) // readers forget it now, so it must come back at 0
			continue
		}
		shadow := strconv.FormatBool(labels.shadow)
		for outcome := range rule.decisions {
			report(decisions, float64(rule.decisions[outcome].Load()), limiter, labels.name, shadow, core.Outcome(outcome).String())
		}
		if rule.keyed > 0 {
			var ratio float64
			if entries, total := rule.refusals.Entries(); len(entries) > 0 {
				ratio = float64(entries[0].Count) / float64(total)
			}
			report(topKeyRatio, ratio, limiter, labels.name, shadow)
		}
	}
}

type memoryLabels struct{ limiter, role string }

// healthByName gives a store's memory to the first limiter that uses it, so that
// a sum over limiters is right.
func healthByName(limiters []*core.Limiter) (waiting map[string]int, down map[string][]string, memory map[memoryLabels]core.Health) {
	waiting, down, memory = map[string]int{}, map[string][]string{}, map[memoryLabels]core.Health{}
	counted := map[stores.Store]bool{}
	for _, limiter := range limiters {
		health, labels := limiter.Health(), memoryLabels{limiter.Name(), "store"}
		waiting[labels.limiter] += health.Waiting
		if health.Shared {
			down[labels.limiter] = append(down[labels.limiter], health.Down...)
			labels.role = "fallback"
		}
		if store := limiter.Store(); reflect.ValueOf(store).Comparable() { // any other is never shared
			if counted[store] {
				continue
			}
			counted[store] = true
		}
		sum, stats := memory[labels], health.Memory
		memory[labels] = core.Health{
			Shared: health.Shared, Unsent: sum.Unsent + health.Unsent, Dropped: sum.Dropped + health.Dropped,
			Memory: memstore.Stats{
				Keys: sum.Memory.Keys + stats.Keys, Bytes: sum.Memory.Bytes + stats.Bytes,
				MaxBytes: sum.Memory.MaxBytes + stats.MaxBytes, Evictions: sum.Memory.Evictions + stats.Evictions,
			},
		}
	}
	return waiting, down, memory
}

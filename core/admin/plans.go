package admin

import (
	"slices"
	"sync/atomic"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/internal/key"
)

const (
	// Past mostPlans, only a limit that counts apart from all others is noted.
	mostPlans = 12
	mostKinds = 48
)

// plans are the limits that a rule's LimitFunc has been seen to pick.
type plans struct {
	seen atomic.Pointer[[]core.Limit] // replaced, never changed
	// missedPlan and missedKind say what there was no room for.
	missedPlan, missedKind atomic.Bool
}

func (p *plans) list() []core.Limit {
	if seen := p.seen.Load(); seen != nil {
		return slices.Clone(*seen)
	}
	return nil
}

// note reports whether it has added limit.
func (p *plans) note(limit core.Limit) bool {
	for {
		var seen []core.Limit
		old := p.seen.Load()
		if old != nil {
			seen = *old
		}
		switch {
		case slices.Contains(seen, limit):
		case len(seen) >= mostPlans && hasKind(seen, limit):
			raise(&p.missedPlan)
		case len(seen) >= mostKinds:
			raise(&p.missedPlan)
			raise(&p.missedKind)
		case !p.seen.CompareAndSwap(old, new(append(slices.Clip(seen), limit))):
			continue
		default:
			return true
		}
		return false
	}
}

// raise reads first, so that requests don't all write to one cache line.
func raise(flag *atomic.Bool) {
	if !flag.Load() {
		flag.Store(true)
	}
}

// hasKind reports whether one of limits shares its counters with limit.
func hasKind(limits []core.Limit, limit core.Limit) bool {
	return slices.ContainsFunc(limits, func(other core.Limit) bool { return key.ShareCounter(other, limit) })
}

package guard

import (
	"context"
	"math"

	"github.com/throttle/throttle/internal/memory"
	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/internal/wide"
	"github.com/throttle/throttle/stores"
)

// With Overshoot the view admits a request while the store is well, and the charge
// trails behind it by way of the journal. The view never refuses: what it can't
// admit, the store decides.
//
// The bound follows from three rules. An instance holds no more than its allowance
// of unconfirmed cost. It gets that back only together with the store's answer. And
// after an answer that leaves no room, it admits nothing by itself. So once the
// store's count has reached the limit, each instance adds at most one allowance.

// DecideAhead is Decide for a shared store, where each op has an allowance: the
// cost that this instance may admit for its counter before the store confirms it.
func (c *Client) DecideAhead(ctx context.Context, r *Request, allowances []int64) error {
	admitted := c.admitAhead(r, allowances)
	if admitted {
		return nil
	}
	return c.Decide(ctx, r)
}

// admitAhead charges all of r's ops in the view and reports true, or changes nothing.
func (c *Client) admitAhead(r *Request, allowances []int64) bool {
	j, v := &c.guard.journal, &c.guard.view
	for i := range r.Ops {
		if !c.mayTrail(&r.Ops[i], allowances[i]) {
			return false
		}
	}
	r.clearNotes()
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range r.Ops {
		op := &r.Ops[i]
		b := j.backlogs[op.ID]
		if b != nil && b.unconfirmed()+op.Cost > capAllowance(op, allowances[i]) {
			b.overflow = min(b.overflow+op.Cost, math.MaxInt64/2)
			if b.overflow > hotAt*allowances[i] {
				v.hot.mark(op.ID)
			}
			return false
		}
		if !j.hasRoomToTrail(c, b, len(r.Ops)) || !v.hasRoom(op) {
			return false
		}
	}
	err := v.counters.Load().Apply(r.Ops)
	if err != nil || !r.admitted() {
		return false
	}
	for i := range r.Ops {
		op := &r.Ops[i]
		if op.Result.Receipt.Cost == 0 { // a shadow that an answer has just filled
			continue
		}
		e, b := j.place(c, &entry{kind: chargeEntry, op: *op}, chargedAt(op), true)
		r.notes[i].inView = op.Result.Receipt
		r.notes[i].entry = e
		// The allowance should be back before it is used up, and the other instances
		// should soon see a key that is running out.
		held := b.unconfirmed()
		if 2*held >= capAllowance(op, allowances[i]) || held >= op.Result.Remaining {
			b.urgent = true
		}
		j.schedule(op.ID, b)
	}
	return true
}

// mayTrail has the conditions that need no lock.
func (c *Client) mayTrail(op *stores.Op, allowance int64) bool {
	// A cost of 0 would send nothing, and so bring no answer with the others' use.
	if op.Verb != stores.Charge || op.Cost == 0 || op.Cost > allowance || IsSlots(op.Limit) {
		return false
	}
	return !c.guard.view.hot.has(&op.ID) && !c.IsDown(op.ID)
}

// capAllowance keeps it to the whole limit, since more sent at once would put a bucket in debt.
func capAllowance(op *stores.Op, allowance int64) int64 { return min(allowance, op.Limit.Capacity()) }

// hasRoomToTrail keeps trailing charges from pushing anything out of the journal.
// Once it is half full, which leaves the rest for an outage, they can only merge.
// The counter's backlog may be nil.
func (j *journal) hasRoomToTrail(c *Client, b *backlog, ops int) bool {
	size := max(j.size.Load(), int64(c.sender.queued())) + int64(ops)
	switch {
	case b != nil && !b.trailing:
		return false
	case b != nil && b.newest.state == waiting:
		return size <= j.maxEntries
	}
	return size <= j.maxEntries/2
}

// hasRoom reports whether op fitted its counter when that last changed, or the
// counter has emptied since. Other instances may have spent what came back in between.
func (v *view) hasRoom(op *stores.Op) bool {
	counters := v.counters.Load()
	known := counters.Summary(&op.ID)
	fits := known.Used+op.Cost <= op.Limit.Capacity()
	if op.Limit.Algorithm() == stores.AlgorithmFixedWindow {
		// A charge must reach the store within its window.
		left := known.Expires - counters.Now()
		return left <= 0 || fits && left > closingTime(op.Limit)+2*gatherFor.Microseconds()
	}
	return fits || known.Expires <= counters.Now()
}

// chargedAt saves reading the view's clock again for a charge that it has just taken.
func chargedAt(op *stores.Op) int64 {
	if step.IsWindow(op.Limit) {
		return op.Result.Receipt.At - op.Result.ResetAfter.Microseconds()
	}
	return op.Result.Receipt.At
}

// mayOvertake reports whether op can go to the store before its counter's entries.
// It can't near the limit, where they decide the answer.
func (g *guard) mayOvertake(b *backlog, op *stores.Op) bool {
	return b.trailing && op.Verb == stores.Charge && g.view.hasRoom(op)
}

// learnTrailing makes the view agree with an answer plus the charges in b that it lacks,
// and reports whether it did. Trailed says that op was one of b's own entries.
//
// The store's latest answer stands, even if it is emptier than the view, as after a reset.
// One that is no later than another can only add.
func (v *view) learnTrailing(b *backlog, at int64, op stores.Op, trailed bool) bool {
	counters := v.counters.Load()
	r := &op.Result
	// The answer lacks the waiting charges, and may lack those in another call. Whatever
	// the view holds beyond it is taken for those.
	lacking := b.cost(waiting)
	if !trailed && r.Now >= b.lastAnswerAt {
		beyond := counters.Summary(&op.ID).Used + costOf(&op) - r.Used
		lacking = max(lacking, beyond)
	}
	precedence := memory.IfFuller
	if r.Now > b.lastAnswerAt {
		b.lastAnswerAt = r.Now
		precedence = memory.Always
		lacking = min(lacking, b.unconfirmed())
	}
	if trailed {
		r.Receipt = stores.Receipt{} // the view has counted it, under a tag of its own
	}
	if lacking > 0 && r.Allowed {
		addToResult(&op, lacking)
	}
	return counters.Learn(at, precedence, &op)
}

// costOf returns what op has added to its counter. For a refund that is negative.
func costOf(op *stores.Op) int64 {
	if op.Verb == stores.Refund {
		return -min(op.Cost, op.Receipt.Cost)
	}
	return op.Result.Receipt.Cost
}

// addToResult makes op's result say that so much more had just been charged.
func addToResult(op *stores.Op, cost int64) {
	r := &op.Result
	r.Used += cost
	switch op.Limit.Algorithm() {
	case stores.AlgorithmSlidingWindow:
		r.ResetAfter = op.Limit.Period()
	case stores.AlgorithmTokenBucket:
		refill, _ := wide.MulDiv(cost, op.Limit.Period().Microseconds(), max(op.Limit.N(), 1))
		r.ResetAfter += micros(min(refill, stores.MaxPeriod.Microseconds()))
	}
}

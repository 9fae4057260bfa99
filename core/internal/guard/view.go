package guard

import (
	"sync/atomic"

	"github.com/throttle/throttle/internal/memory"
	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/stores"
)

// The view is this instance's copy of the store's counters. It learns from the store's
// answers, and each counter is in one of these states:
//
//	unknown      Never seen, or evicted. In an outage it counts as unused.
//	confirmed    As the store last described it, and aged since. A newer answer
//	             replaces it, and an older one is ignored. If that answer was a
//	             refusal, it also stands in for the store for up to a second.
//	unconfirmed  Changed here since, by a charge or an amendment in an outage
//	             or under Overshoot. The answer to its last change makes it
//	             confirmed again.
//
// Of a Concurrent limit the view holds only this instance's own slots, since no answer
// would say that the others were released.
type view struct {
	counters atomic.Pointer[memory.Store]
	maxBytes atomic.Int64
	refusals refusals
	hot      hotKeys
}

func (v *view) setMaxBytes(maxBytes int64) {
	before := v.maxBytes.Swap(maxBytes)
	if before != maxBytes {
		v.counters.Store(memory.New(maxBytes))
	}
}

// now returns the view's time in microseconds.
func (v *view) now() int64 { return v.counters.Load().Now() }

// localTime translates the store's time of an answer. A steady offset keeps the
// store's order of answers. It moves only as far as it must for the time to lie
// within the trip, which also follows a clock that was set, or another node's.
func (v *view) localTime(t trip, storeTime int64) int64 {
	counters := v.counters.Load()
	expected := storeTime - counters.Offset()
	at := min(max(expected, t.sent), t.answered)
	if at != expected {
		counters.SetOffset(storeTime - at)
	}
	return at
}

// learn takes in the store's answer to op, which was one of request's. It
// returns the view's receipt for what op charged.
func (g *guard) learn(t trip, op *stores.Op, request []stores.Op) stores.Receipt {
	j := &g.journal
	if j.size.Load() == 0 {
		return g.view.learn(t, op, request, nil)
	}
	j.mu.Lock()
	b := j.backlogs[op.ID]
	if b == nil {
		j.mu.Unlock()
		return g.view.learn(t, op, request, nil)
	}
	defer j.mu.Unlock()
	return g.view.learn(t, op, request, b)
}

// learn needs the journal's lock if the counter has a backlog.
func (v *view) learn(t trip, op *stores.Op, request []stores.Op, b *backlog) stores.Receipt {
	if IsSlots(op.Limit) {
		if op.Verb == stores.Charge && op.Result.Receipt.Cost > 0 {
			own := *op
			own.Verb = stores.Debit
			v.change(own)
		}
		return op.Result.Receipt
	}
	if Refuses(op) && (op.Result.RetryAfter <= 0 || !Judged(op)) {
		op = new(v.asBlock(t, *op))
	}
	at := v.localTime(t, op.Result.Now)
	// Cached first, so that a change that the view takes later also finds the refusal to drop.
	if Refuses(op) {
		v.refusals.put(t.answered, op, request)
	}
	var replaced bool
	switch counters := v.counters.Load(); {
	case b != nil && b.trailing:
		replaced = v.learnTrailing(b, at, *op, false)
	case b != nil:
		replaced = counters.Learn(at, memory.IfFuller, op)
	case op.Verb == stores.Charge && at > t.sent:
		replaced = counters.Learn(at, memory.IfLaterOrFuller, op)
	default:
		replaced = counters.Learn(at, memory.UnlessOlder, op)
	}
	staleRefusal := Refuses(op) && !replaced
	mayHaveRoom := !Refuses(op) && replaced || op.Verb == stores.Refund
	if staleRefusal || mayHaveRoom {
		v.refusals.drop(op.ID)
	}
	return step.CopyReceipt(at, op)
}

// asBlock fills in a refusal that lacks its wait or its time. Its counts may not explain it
// either, so the view keeps it as a block.
func (v *view) asBlock(t trip, op stores.Op) stores.Op {
	r := &op.Result
	if r.RetryAfter <= 0 {
		r.RetryAfter = micros(cacheFor)
	}
	if !Judged(&op) {
		r.Now = t.answered + v.counters.Load().Offset()
	}
	r.BlockedFor = max(r.BlockedFor, r.RetryAfter)
	return op
}

// change applies a Debit or Refund that the store has yet to confirm. A view
// with no room for more slots does without them.
func (v *view) change(op stores.Op) stores.Result {
	counters := v.counters.Load()
	if op.Verb == stores.Refund {
		counters.MatchReceipt(&op)
	}
	ops := [1]stores.Op{op}
	ops[0].Result = stores.Result{}
	_ = counters.Apply(ops[:])
	v.refusals.drop(op.ID)
	return ops[0].Result
}

func (v *view) peek(op stores.Op) stores.Result {
	ops := [1]stores.Op{{ID: op.ID, Verb: stores.Peek, Limit: op.Limit}}
	_ = v.counters.Load().Apply(ops[:]) // only slots can fail
	return ops[0].Result
}

// reset leaves slots alone, which their requests still hold.
func (v *view) reset(op stores.Op) {
	if IsSlots(op.Limit) {
		return
	}
	op.Result = stores.Result{Allowed: true}
	v.counters.Load().Learn(v.now(), memory.Always, &op)
	v.refusals.drop(op.ID)
}

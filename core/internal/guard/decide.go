package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/stores"
)

// A Request is counters to charge together. Its slices are reused.
type Request struct {
	// Ops all have the verb Charge.
	Ops []stores.Op

	notes []note // one for each op, if the store is shared
}

// A note is what the guard knows of an op besides its result.
type note struct {
	// down says that the op's node is, and timedOut that it may have charged the op first.
	down, timedOut bool
	inView         stores.Receipt
	// entry is set if the view admitted the op.
	entry *entry
	// learned is for the backlog that the charge may begin.
	learned int64
}

// Decide charges all of r's ops or none, and sets their results. It returns an
// ErrOutage only in the mode Refuse.
func (c *Client) Decide(ctx context.Context, r *Request) error {
	if !c.Shared() {
		return c.memory.Apply(context.Background(), r.Ops) // it would search ctx for a wrapper's listener
	}
	r.clearNotes()
	if c.breakers.outages() != nil {
		return c.decideInOutage(ctx, r, errBreakerOpen)
	}
	err := c.ask(ctx, r.Ops, r.notes)
	if errors.Is(err, ErrOutage) {
		c.noteFailure(r, err)
		return c.decideInOutage(ctx, r, err)
	}
	return err
}

// ask has the store decide ops.
func (c *Client) ask(ctx context.Context, ops []stores.Op, notes []note) error {
	g := c.guard
	if g.view.answer(ops) {
		return nil
	}
	if err := c.replayBefore(ctx, ops); err != nil {
		return err
	}
	t, err := c.send(ctx, ops)
	if err != nil {
		return err
	}
	for i := range ops {
		if op := &ops[i]; Judged(op) {
			notes[i].inView = g.learn(t, op, ops)
		} else {
			// Only a shadow fails by itself, and the store doesn't say how.
			c.failed(t, g.node(op.ID), fmt.Errorf("a shadow rule's counter was not reached: %w", deadline.ErrExceeded))
		}
	}
	return nil
}

// noteFailure marks the ops whose nodes err names, or all that were sent if it names none of them.
func (c *Client) noteFailure(r *Request, err error) {
	failures := nodeErrors(err)
	named := func(op stores.Op) bool {
		node := c.guard.node(op.ID)
		return slices.ContainsFunc(failures, func(failure *stores.NodeError) bool { return failure.Node == node })
	}
	for _, all := range []bool{false, true} {
		found := false
		for i := range r.Ops {
			if n := &r.notes[i]; !n.down && (all || named(r.Ops[i])) {
				n.down, n.timedOut, found = true, mayHaveRun(err), true
			}
		}
		if found {
			return
		}
	}
}

// decideInOutage goes on until every op is decided by its node or known to be down.
func (c *Client) decideInOutage(ctx context.Context, r *Request, cause error) error {
	defer c.releaseTimedOut(r)
	for {
		for i := range r.Ops {
			n := &r.notes[i]
			n.down = n.down || c.breakers.isOpen(r.Ops[i].ID)
			if n.down && c.options.Mode == Refuse && !r.Ops[i].Shadow {
				return cause
			}
		}
		if cause = c.decideApart(ctx, r); !errors.Is(cause, ErrOutage) {
			return cause
		}
		c.noteFailure(r, cause)
	}
}

// decideApart charges the view first, since that can be undone without a call.
func (c *Client) decideApart(ctx context.Context, r *Request) error {
	down, up := r.part(true), r.part(false)
	defer r.merge(down, up)
	if c.options.Mode != FallBack {
		for i := range down.Ops {
			down.Ops[i].Result = stores.Result{Allowed: true}
		}
	} else if err := c.fallBack(down); err != nil {
		return err
	}
	if len(up.Ops) == 0 {
		return nil
	}
	if !down.admitted() {
		for i := range up.Ops {
			up.Ops[i].Verb = stores.Check
		}
	}
	err := c.ask(ctx, up.Ops, up.notes)
	if err != nil || !up.admitted() {
		c.undo(ctx, down)
	}
	return err
}

// fallBack decides r in the view, and keeps what it admits for the store.
func (c *Client) fallBack(r Request) error {
	if len(r.Ops) == 0 {
		return nil
	}
	g := c.guard
	defer c.afterAdding(r.Ops)
	g.journal.mu.Lock() // so that a counter's entries are in the view's order
	defer g.journal.mu.Unlock()
	for i := range r.Ops {
		r.notes[i].learned = g.view.lastLearned(&r.Ops[i].ID, g.journal.backlogs[r.Ops[i].ID])
	}
	if err := g.view.counters.Load().Apply(r.Ops); err != nil {
		return err
	}
	for i := range r.Ops {
		op, n := &r.Ops[i], &r.notes[i]
		n.inView = op.Result.Receipt
		switch {
		case n.inView.Cost == 0:
		case IsSlots(op.Limit):
			n.entry = g.journal.add(c, entry{kind: holdEntry, op: *op, tried: n.timedOut})
		case n.timedOut:
			n.entry = &entry{state: lost}
		default:
			n.entry = g.journal.add(c, entry{kind: chargeEntry, op: *op})
			g.journal.backlogs[op.ID].learned = n.learned
		}
	}
	return nil
}

// undo takes back what fallBack admitted.
func (c *Client) undo(ctx context.Context, r Request) {
	for i := range r.Ops {
		if op := &r.Ops[i]; op.Result.Receipt.Cost > 0 {
			charge := r.Charge(i)
			charge.timedOut = false                                    // releaseTimedOut sees to that
			_ = c.Amend(ctx, []Change{charge.TakeBack(charge.Held())}) // one that timed out stays charged
			op.Result.Remaining += op.Result.Receipt.Cost
			op.Result.Receipt, r.notes[i].entry = stores.Receipt{}, nil
		}
	}
}

// releaseTimedOut frees the slots that the store may have given to a request
// that doesn't hold them.
func (c *Client) releaseTimedOut(r *Request) {
	for i, op := range r.Ops {
		if n := &r.notes[i]; n.timedOut && n.entry == nil && IsSlots(op.Limit) {
			op.Verb = stores.Refund
			c.keep(entry{kind: releaseEntry, op: op})
			c.releaseAgain(op)
		}
	}
}

func (r *Request) clearNotes() {
	r.notes = slices.Grow(r.notes[:0], len(r.Ops))[:len(r.Ops)]
	clear(r.notes)
}

func (r *Request) admitted() bool {
	for i := range r.Ops {
		if Refuses(&r.Ops[i]) {
			return false
		}
	}
	return true
}

// part returns a copy of the ops whose nodes are down, or of the others.
func (r *Request) part(down bool) (part Request) {
	for i, n := range r.notes {
		if n.down == down {
			part.Ops, part.notes = append(part.Ops, r.Ops[i]), append(part.notes, n)
		}
	}
	return part
}

// merge takes the results of the two parts.
func (r *Request) merge(down, up Request) {
	for i := range r.Ops {
		from := &up
		if r.notes[i].down {
			from = &down
		}
		r.Ops[i].Result, r.notes[i] = from.Ops[0].Result, from.notes[0]
		from.Ops, from.notes = from.Ops[1:], from.notes[1:]
	}
}

package core

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/throttle/throttle/core/internal/field"
	"github.com/throttle/throttle/core/internal/guard"
	"github.com/throttle/throttle/core/internal/waitq"
	"github.com/throttle/throttle/stores"
)

// resolveEvery is how old a waiter's checks may be at its turn. Resolving them
// again calls the rules' functions, which may be dear.
const resolveEvery = time.Second

// A waiter speaks to package waitq for a request under a Queue, or for a call of Wait
// or WaitFor. It puts the checks and each verdict in the terms of the lines.
type waiter struct {
	ctx     context.Context
	checks  *checks
	verdict *verdict
	lines   *waitq.Lines
	// fairKey says whose share of the Global rules it takes.
	fairKey uint64
	// ask marks the start of its latest call to the store.
	ask        waitq.Ask
	preparedAt time.Time

	// The rest is set once it goes to a line.
	place   *waitq.Waiter
	status  waitq.Status
	arrived time.Time
	// hasWaited says that it has stood in a line, and hasVerdict that it has asked since.
	hasWaited, hasVerdict bool
}

func newWaiter(ctx context.Context, cs *checks, v *verdict, fairKey uint64) waiter {
	lines := &cs.set.limiter.lines
	ask := lines.Ask()
	return waiter{ctx: ctx, checks: cs, verdict: v, lines: lines, fairKey: fairKey, ask: ask, preparedAt: ask.Sent}
}

// isFair reports whether the check's counter is shared out by Queue.FairBy.
func (ch check) isFair() bool { return len(ch.rule.parts) == 0 && !ch.rule.Shadow }

// findsLine reports whether others already wait for room that the checks need, and could get.
func (w *waiter) findsLine() (found bool) {
	for i := range w.checks.Ops {
		switch op := &w.checks.Ops[i]; {
		case op.Shadow:
		case !op.Limit.CanFit(op.Cost):
			return false
		case op.Cost > 0 && w.lines.Has(op.ID):
			found = true
		}
	}
	return found
}

// joinUnasked stands in a line that is there, without asking the store first.
func (w *waiter) joinUnasked(req *Request) {
	w.arrive(req)
	w.verdict.reset(OutcomeFailed)
	w.status = w.place.Join(w.needs())
}

// joinIfWorthIt stands in line after the first verdict, and reports whether it does.
// Only a call without HTTP starts to wait because of an outage.
func (w *waiter) joinIfWorthIt(req *Request) bool {
	v := w.verdict
	switch {
	case req != nil && v.err != nil, !w.timeMayHelp():
		return false
	case req != nil && v.retryAfter() > max(w.checks.set.Queue.MaxWait, shortestWait): // a flood's refusals stay cheap
		v.waitEnd = WaitTooLong
		return false
	}
	w.arrive(req)
	return w.rejoinIfWorthIt()
}

// rejoinIfWorthIt stands in the line of the check that refuses longest, and reports whether it does.
func (w *waiter) rejoinIfWorthIt() bool {
	if !w.timeMayHelp() {
		return false
	}
	w.hasVerdict = true
	w.status = w.place.Refused(w.ask, w.needs())
	return true
}

func (w *waiter) timeMayHelp() bool {
	cs, v := w.checks, w.verdict
	if v.err != nil {
		return errors.Is(v.err, guard.ErrOutage) || errors.Is(v.err, stores.ErrBusy)
	}
	for i := range cs.Ops {
		op := &cs.Ops[i]
		if v.refuses(i) && (!op.Limit.CanFit(op.Cost) || !mayBeWaitedFor(cs.list[i].rule.Rule)) {
			return false
		}
	}
	return v.outcome == OutcomeRefused
}

func (w *waiter) arrive(req *Request) {
	set := w.checks.set
	options := waitq.Options{Arrived: w.ask.Sent, Key: w.fairKey, Shared: set.store.Shared()}
	if req != nil {
		options.Bounds = set.Queue.bounds()
		options.Arrived = options.Arrived.Add(readAhead(req.HTTP()))
	}
	w.arrived = options.Arrived
	w.place = w.lines.NewWaiter(w.ctx, options)
}

// mostReadAhead keeps the bodies of a default Queue within 64 MiB.
const mostReadAhead = 64 << 10

// readAhead takes in the small body of a request that is about to wait. Until its
// end is read, net/http doesn't notice that an HTTP/1 client has hung up. It
// returns the time that took, which is the client's and no part of the wait.
func readAhead(r *http.Request) time.Duration {
	start := time.Now()
	isSmall := r.Body != nil && r.ContentLength > 0 && r.ContentLength <= mostReadAhead
	if r.ProtoMajor == 1 && isSmall && r.Header["Expect"] == nil {
		field.Buffer(r, r.ContentLength)
	}
	return time.Since(start)
}

// awaitTurn reports whether the waiter may ask the store. If not, it was turned away.
func (w *waiter) awaitTurn() bool {
	if w.status == waitq.Waiting {
		w.status = w.place.Await()
		w.hasWaited = true
		w.hasVerdict = false
	}
	return w.status == waitq.Asking
}

func (w *waiter) checksAreOld() bool { return time.Since(w.preparedAt) >= resolveEvery }

func (w *waiter) notePrepared() { w.preparedAt = time.Now() }

// beginTurn sees to it that the next call reaches the store. The line paces those calls.
func (w *waiter) beginTurn() {
	w.ask = w.lines.Ask()
	w.checks.renew(stores.Charge)
	w.checks.set.store.ForgetRefusal(w.place.Counter())
}

// holdFairSlots counts the Global slots that a final verdict has taken against the waiter's share.
func (w *waiter) holdFairSlots() {
	cs, v := w.checks, w.verdict
	if cs.set.Queue.MaxWait == 0 || !v.passes() || !v.answered {
		return
	}
	for i := range cs.Ops {
		if op := &cs.Ops[i]; cs.list[i].isFair() && guard.IsSlots(op.Limit) && op.Result.Receipt.Cost > 0 {
			v.fairSlots = append(v.fairSlots, w.lines.Hold(op.ID, w.fairKey, op.Cost))
		}
	}
}

// finish leaves the line with a final verdict.
func (w *waiter) finish() {
	v := w.verdict
	w.holdFairSlots() // before Finish gives out the next turn
	w.place.Finish(w.ask, w.needs(), v.passes())
	if !w.hasWaited {
		return
	}
	v.waited = time.Since(w.arrived)
	switch err := w.ctx.Err(); {
	case v.passes():
		v.waitEnd = WaitPassed
	case errors.Is(err, context.DeadlineExceeded):
		v.waitEnd = WaitTimedOut
	case err != nil:
		v.waitEnd = WaitCanceled
	default:
		v.waitEnd = WaitRefused
	}
}

var waitEnds = [...]WaitEnd{
	waitq.TooLong:   WaitTooLong,
	waitq.TimedOut:  WaitTimedOut,
	waitq.Canceled:  WaitCanceled,
	waitq.Full:      WaitFull,
	waitq.Displaced: WaitDisplaced,
}

// turnAway adds the line's refusal to the verdict. A failure of the store stands, if
// the caller is still there to hear of it.
func (w *waiter) turnAway() {
	cs, v := w.checks, w.verdict
	if v.err != nil && waitq.Ended(w.ctx) != nil {
		v.reset(OutcomeFailed)
	}
	if v.err == nil {
		refusal := w.place.Refusal()
		i := slices.IndexFunc(cs.Ops, func(op stores.Op) bool { return op.ID == refusal.ID })
		if !v.refused() {
			v.delays = make([]delay, len(cs.Ops))
		}
		v.outcome = OutcomeRefused
		v.delays[i] = v.delays[i].behindLine(refusal.RetryAfter, time.Now())
		v.findRefuser()
	}
	v.waitEnd = waitEnds[w.status]
	if w.hasWaited {
		v.waited = time.Since(w.arrived)
	}
}

func (w *waiter) leave() {
	if w.place != nil {
		w.place.Leave()
	}
}

// needs describes the checks to their lines, with the store's answers if the verdict has any.
func (w *waiter) needs() []waitq.Need {
	cs, v := w.checks, w.verdict
	failed := v.err != nil && w.timeMayHelp()
	anyDown := false
	for i := range cs.Ops {
		anyDown = anyDown || cs.Down(i) && !cs.Ops[i].Shadow
	}
	needs := make([]waitq.Need, 0, len(cs.Ops))
	for i := range cs.Ops {
		ch, op := &cs.list[i], &cs.Ops[i]
		if op.Shadow {
			continue
		}
		need := waitq.Need{ID: op.ID, Limit: op.Limit, Cost: op.Cost, Fair: ch.isFair()}
		need.Failed = failed && (cs.Down(i) || !anyDown)
		if v.answered {
			need.Result = op.Result
			if v.refuses(i) {
				need.Result.RetryAfter = v.delays[i].full
				need.Result.Now = cmp.Or(op.Result.Now, time.Now().UnixMicro()) // a bare refusal is one too
			}
			if ch.override != nil && ch.override.HasEnd() {
				need.LimitEnds = ch.override.TimeLeft()
			}
		}
		needs = append(needs, need)
	}
	return needs
}

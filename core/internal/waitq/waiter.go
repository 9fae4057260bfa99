package waitq

import (
	"container/list"
	"context"
	"errors"
	"hash/maphash"
	"time"

	"github.com/throttle/throttle/stores"
)

// A Status says where a waiter stands:
//
//	Outside  At first. Join or Refused puts it in a line.
//	Waiting  In a line. Await returns when that changes.
//	Asking   It should ask the store. Refused puts it back in a line, perhaps
//	         another counter's, and Finish takes it Outside.
//
// With any other status it has been turned away, and is in no line.
type Status uint8

// The statuses.
const (
	Outside Status = iota
	Waiting
	Asking
	// TooLong is for a wait that is known to pass the deadline.
	TooLong
	// TimedOut is for a deadline that has passed.
	TimedOut
	// Canceled is for a context that was.
	Canceled
	// Full is for a waiter that its Bounds have no place for.
	Full
	// Displaced is for one whose place went to a key with fewer waiting.
	Displaced
)

// Bounds limit a wait, and the waiters that have Bounds.
type Bounds struct {
	MaxWait       time.Duration
	PerKey, Total int
}

// Options describe a [Waiter].
type Options struct {
	Arrived time.Time
	// Bounds is nil for a waiter that only its context bounds.
	Bounds *Bounds
	// Key says whose share of a Fair counter the waiter takes.
	Key uint64
	// Shared says that the store is not this process's memory.
	Shared bool
}

// A Waiter is one request. Its methods are for one goroutine, which must call
// Leave in the end. Lines keep the needs that they are given until the next call.
type Waiter struct {
	lines    *Lines
	ctx      context.Context
	options  Options
	deadline time.Time
	woken    chan struct{}
	expiry   *time.Timer

	// The rest is under Lines.mu.
	status  Status
	arrival uint64
	needs   []Need
	// need is the one that it waits for in share, or that it was turned away from.
	need    Need
	share   *share
	element *list.Element
	// behind is the share that it is away from.
	behind  *share
	refusal Refusal
}

// A Refusal is what to tell a waiter that was turned away.
type Refusal struct {
	ID stores.ID
	// RetryAfter is the time until there is room for the request behind those who
	// wait, or the least that it can be if it is unknown. It is 0 if nobody does.
	RetryAfter time.Duration
}

// NewWaiter returns a waiter that is Outside.
func (ls *Lines) NewWaiter(ctx context.Context, options Options) *Waiter {
	w := &Waiter{lines: ls, ctx: ctx, options: options, deadline: options.Arrived.Add(forever), woken: make(chan struct{}, 1)}
	if deadline, ok := ctx.Deadline(); ok {
		w.deadline = deadline
	}
	if b := options.Bounds; b != nil && b.MaxWait < w.deadline.Sub(options.Arrived) {
		w.deadline = options.Arrived.Add(b.MaxWait)
	}
	return w
}

// Join puts a newcomer behind the most who wait for any of its counters. If nobody
// does, it is Asking.
func (w *Waiter) Join(needs []Need) Status {
	w.lines.mu.Lock()
	defer w.lines.mu.Unlock()
	w.needs = needs
	var best *Need
	most := -1
	for i := range needs {
		need := &needs[i]
		ln := w.lineFor(need)
		if ln == nil {
			continue
		}
		if status := w.fits(ln, need); status != Waiting {
			return w.turnAway(*need, status)
		}
		if ahead := w.shareIn(ln, need).count; ahead > most {
			best, most = need, ahead
		}
	}
	if best == nil {
		return Asking
	}
	return w.moveTo(w.lines.byID[best.ID], best)
}

// Refused puts the waiter in the line of the counter that refuses it longest.
func (w *Waiter) Refused(ask Ask, needs []Need) Status {
	ls := w.lines
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.present.Add(1) // before lastFree is read, so that no Free is missed
	defer ls.present.Add(-1)
	w.needs = needs
	need := w.longestRefusal()
	ln := ls.byID[need.ID]
	if ln == nil {
		ln = &line{lines: ls, id: need.ID, shared: w.options.Shared, shares: map[uint64]*share{}, lastFree: ls.lastFreeOf(need.ID).Load()}
		ln.learn(ask, need, needs)
	}
	ls.learn(ask, needs)
	defer ls.schedule(needs)
	return w.moveTo(ln, need)
}

// longestRefusal counts a slot's wait, which is unknown, as the shortest. In a tie
// the waiter stays where it is.
func (w *Waiter) longestRefusal() (longest *Need) {
	var most time.Duration
	for i := range w.needs {
		need := &w.needs[i]
		wait := need.Result.RetryAfter
		if need.isSlots() {
			wait = 0
		}
		if need.refused() && (longest == nil || wait > most || wait == most && need.ID == w.need.ID) {
			longest, most = need, wait
		}
	}
	return longest
}

// Await blocks until the waiter is no longer Waiting.
func (w *Waiter) Await() Status {
	if w.options.Bounds != nil && w.expiry == nil {
		w.expiry = time.AfterFunc(time.Until(w.deadline), w.wake)
	}
	for {
		select {
		case <-w.woken:
		case <-w.ctx.Done():
		}
		if status := w.review(); status != Waiting {
			return status
		}
	}
}

// Ended is ctx.Err, but doesn't wait for the context's timer, which may fire after a
// line's or a waiter's that is due no sooner.
func Ended(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// review works out what the waiter was woken for.
func (w *Waiter) review() Status {
	w.lines.mu.Lock()
	defer w.lines.mu.Unlock()
	switch err := Ended(w.ctx); {
	case w.share == nil:
		return w.status
	case errors.Is(err, context.DeadlineExceeded):
		return w.turnAway(w.need, TimedOut)
	case err != nil:
		return w.turnAway(w.need, Canceled)
	}
	if ln := w.share.line; w.status == Waiting && time.Until(w.deadline) <= 0 {
		// Room that comes just at the deadline still counts, if it is no other key's.
		earliest, latest := ln.room(w.need.Limit, ln.asking.cost+float64(w.need.Cost))
		if time.Until(earliest) > 0 || time.Until(latest) > 0 && w.need.isSlots() || ln.all.count > w.share.all.count {
			return w.turnAway(w.need, TimedOut)
		}
		w.takeTurn()
	}
	if w.status == Asking {
		for i := range w.needs {
			if ln := w.lineFor(&w.needs[i]); ln != nil && w.wouldOvertake(ln, &w.needs[i]) {
				return w.moveTo(ln, &w.needs[i])
			}
		}
	}
	return w.status
}

// lineFor returns the line of a counter that the waiter would take room from, or nil.
func (w *Waiter) lineFor(need *Need) *line {
	if need.Cost == 0 {
		return nil
	}
	return w.lines.byID[need.ID]
}

// wouldOvertake reports whether asking now would take the room of another line out of turn.
func (w *Waiter) wouldOvertake(ln *line, need *Need) bool {
	switch {
	case ln == w.share.line || ln.ready.Len() == 0:
		return false
	case need.Fair:
		return !w.need.Fair // a turn at one Fair counter is good for all, or it would go round for ever
	}
	return ln.ready.top().first().arrival < w.arrival
}

// Counter returns the counter that an Asking waiter has waited for.
func (w *Waiter) Counter() stores.ID { return w.need.ID }

// Refusal describes why the waiter was turned away.
func (w *Waiter) Refusal() Refusal { return w.refusal }

// Finish takes the store's last answer to the waiter.
func (w *Waiter) Finish(ask Ask, needs []Need, passed bool) {
	w.lines.mu.Lock()
	defer w.lines.mu.Unlock()
	w.lines.learn(ask, needs)
	for i := range needs {
		need := &needs[i]
		ln := w.lines.byID[need.ID]
		if !passed || !need.Fair || ln == nil || ln.shares[w.options.Key] == nil {
			continue
		}
		s := ln.shares[w.options.Key]
		s.got, s.passed = s.got+float64(need.Cost), true
		ln.clock = max(ln.clock, s.got)
		s.reorder()
	}
	w.leave(Outside)
	w.lines.schedule(needs)
}

// Leave takes the waiter out of its line, if it is still in one.
func (w *Waiter) Leave() {
	if w.expiry != nil {
		w.expiry.Stop()
	}
	w.lines.mu.Lock()
	defer w.lines.mu.Unlock()
	w.leave(Outside)
}

func (w *Waiter) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w *Waiter) keyFor(need *Need) uint64 {
	if need.Fair {
		return w.options.Key
	}
	return 0
}

// shareIn sums up the others in the waiter's share of ln.
func (w *Waiter) shareIn(ln *line, need *Need) (others tally) {
	if s := ln.shares[w.keyFor(need)]; s != nil {
		others = s.all
		if s == w.share {
			others.add(-1, w.need.Cost)
		}
	}
	return others
}

// fits returns Waiting unless the wait in ln is sure to pass the deadline.
func (w *Waiter) fits(ln *line, need *Need) Status {
	cost := float64(need.Cost)
	// One that has had a turn is ahead of most.
	if s := ln.shares[w.keyFor(need)]; w.share == nil && s != nil && !s.givesWayTo(kindOf(w.needs)) {
		cost += s.all.cost
	}
	switch earliest, _ := ln.room(need.Limit, cost); {
	case time.Until(w.deadline) <= 0:
		return TimedOut
	case earliest.After(w.deadline):
		return TooLong
	}
	return Waiting
}

// hasPlace reports whether the waiter's Bounds let it into ln. It may displace another.
func (w *Waiter) hasPlace(ln *line, need *Need) bool {
	b, s, has := w.options.Bounds, ln.shares[w.keyFor(need)], 0
	if b == nil || s != nil && s == w.share {
		return true
	}
	if s != nil {
		has = s.bounded
	}
	if w.share != nil { // it moves, and is in Total already
		return has < b.PerKey || s.dropNewest(w.arrival, Full)
	}
	return has < b.PerKey && (w.lines.bounded < b.Total || w.lines.displace(has))
}

// moveTo makes the waiter wait in ln, in the order of its first arrival.
func (w *Waiter) moveTo(ln *line, need *Need) Status {
	if status := w.fits(ln, need); status != Waiting {
		return w.turnAway(*need, status)
	}
	if !w.hasPlace(ln, need) {
		return w.turnAway(*need, Full)
	}
	w.lines.present.Add(1) // nobody may find the lines empty meanwhile
	defer w.lines.present.Add(-1)
	from, behind := w.share, w.comeBack()
	w.exit()
	w.enter(ln, need, from)
	if from != nil && from != w.share {
		w.behind, from.away, from.diverted = from, w, true
		from.reorder()
		from.tidy()
	}
	if behind != nil {
		behind.tidy()
	}
	ln.schedule()
	return Waiting // also if it has its turn by now, which Await reviews
}

func (w *Waiter) enter(ln *line, need *Need, from *share) {
	ls, key, kind := w.lines, w.keyFor(need), kindOf(w.needs)
	if ls.byID == nil {
		ls.byID = map[stores.ID]*line{}
	}
	if w.arrival == 0 {
		ls.arrivals++
		w.arrival = ls.arrivals
	} else if s := ln.shares[key]; s != nil {
		s.away = nil // or two shares could each wait for the other
	}
	if ln.shares[key] == nil {
		ln.shares[key] = &share{line: ln, key: key, slots: need.isSlots(), held: ls.held[holder{ln.id, key}]}
	}
	s := ln.shares[key]
	if s.all.count == 0 {
		s.kind, s.mixed, s.diverted = kind, false, false
		if s != from {
			s.got = max(s.got, ln.clock) // it has saved nothing up while idle
		}
	}
	ls.byID[ln.id], s.mixed = ln, s.mixed || s.kind != kind
	w.status, w.need, w.share, w.element = Waiting, *need, s, s.insert(w)
	w.count(+1)
}

func (w *Waiter) takeTurn() {
	s := w.share
	s.waiting.Remove(w.element)
	s.asking.add(+1, w.need.Cost)
	s.line.asking.add(+1, w.need.Cost)
	w.status = Asking
	s.reorder()
}

// exit undoes enter and takeTurn. The caller tidies the share.
func (w *Waiter) exit() {
	s := w.share
	if s == nil {
		return
	}
	if w.status == Asking {
		s.asking.add(-1, w.need.Cost)
		s.line.asking.add(-1, w.need.Cost)
	} else {
		s.waiting.Remove(w.element)
	}
	w.count(-1)
	w.share = nil
}

func (w *Waiter) count(sign int) {
	s := w.share
	s.all.add(sign, w.need.Cost)
	s.line.all.add(sign, w.need.Cost)
	w.lines.present.Add(int64(sign))
	if w.options.Bounds != nil {
		s.bounded, w.lines.bounded = s.bounded+sign, w.lines.bounded+sign
	}
	s.reorder()
}

// comeBack ends the pause of the share that the waiter is away from, and returns
// that for the caller to tidy.
func (w *Waiter) comeBack() *share {
	s := w.behind
	w.behind = nil
	if s == nil || s.away != w {
		return nil
	}
	s.away, s.got = nil, max(s.got, s.line.clock) // it has saved nothing up meanwhile
	s.reorder()
	return s
}

func (w *Waiter) leave(status Status) {
	from, behind := w.share, w.comeBack()
	w.exit()
	w.status = status
	for _, s := range [...]*share{from, behind} {
		if s != nil {
			s.tidy()
		}
	}
}

func (w *Waiter) turnAway(need Need, status Status) Status {
	w.leave(status)
	w.need, w.refusal = need, Refusal{need.ID, w.retryAfter(&need)}
	for i := range w.needs {
		// No client is told less than a second, so a shorter wait is no reason to name another rule.
		if wait := w.retryAfter(&w.needs[i]); wait > max(w.refusal.RetryAfter, time.Second) {
			w.refusal = Refusal{w.needs[i].ID, wait}
		}
	}
	return status
}

// retryAfter is Refusal.RetryAfter for one counter.
func (w *Waiter) retryAfter(need *Need) time.Duration {
	ln := w.lineFor(need)
	if ln == nil {
		return 0
	}
	// Each other share may get as much as its own before the request's turn.
	own := w.shareIn(ln, need).cost + float64(need.Cost)
	earliest, latest := ln.room(need.Limit, min(own*float64(len(ln.shares)+1), ln.all.cost+float64(need.Cost)))
	if wait := time.Until(latest); wait < forever/2 {
		return max(wait, 0)
	}
	return max(time.Until(earliest), 0)
}

var kindSeed = maphash.MakeSeed()

// kindOf is the same for requests that take room from the same counters.
func kindOf(needs []Need) (kind uint64) {
	for i := range needs {
		if needs[i].Cost > 0 {
			kind += maphash.Comparable(kindSeed, needs[i].ID)
		}
	}
	return kind
}

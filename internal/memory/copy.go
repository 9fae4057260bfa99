package memory

import (
	"slices"

	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/stores"
)

// These methods are for a Store that holds copies of a shared store's counters.

// Now returns the store's monotonic time in microseconds.
func (s *Store) Now() int64 { return s.clock.read().Now }

// Offset returns how far the shared store's clock is ahead of Now. Until it is set,
// the system's clock stands in.
func (s *Store) Offset() int64 { return s.clock.toUnix.Load() }

// SetOffset also makes calendar periods end by the shared store's clock.
func (s *Store) SetOffset(offset int64) {
	s.clock.foreign.Store(true)
	s.clock.toUnix.Store(offset)
}

// A Precedence says when an answer replaces a copy.
type Precedence uint8

const (
	// UnlessOlder is the usual one.
	UnlessOlder Precedence = iota
	// IfLaterOrFuller is for a charge that may have shared its trip, and so its time,
	// with others. Of those, the one that has used more came later.
	IfLaterOrFuller
	// IfFuller is for an answer that lacks changes which the copy has.
	IfFuller
	// Always is for an answer that is known to be the latest.
	Always
)

// Learn makes op's counter agree with its result, which a shared store gave at
// the given time, and reports whether it did.
func (s *Store) Learn(at int64, precedence Precedence, op *stores.Op) bool {
	p := s.placeOf(&op.ID)
	p.shard.mu.Lock()
	defer p.shard.mu.Unlock()
	var state step.State
	p.load(&state)
	emptier := op.Result.Used < state.Used
	var overtaken bool
	switch precedence {
	case UnlessOlder:
		overtaken = at < state.At
	case IfLaterOrFuller:
		overtaken = at < state.At || at == state.At && emptier
	case IfFuller:
		overtaken = emptier
	case Always:
	}
	if overtaken {
		state.Recognize(at, op)
		if state.Changed {
			s.revise(&p, op, &state)
		}
		return false
	}
	state.Learn(at, op)
	s.saveCopy(&p, op, &state)
	return true
}

// revise saves a correction to a known counter, which stays refused if it was.
func (s *Store) revise(p *place, op *stores.Op, state *step.State) {
	last := stores.Op{Verb: stores.Check, Limit: op.Limit}
	last.Result.Allowed = p.shard.table.slots[p.spot.index].rank != rankRefused
	s.saveCopy(p, &last, state)
}

func (s *Store) saveCopy(p *place, op *stores.Op, state *step.State) {
	moved := p.shard.save(state.At, p, op, state)
	if moved {
		s.scheduleSweep()
	}
}

// A Summary describes a counter as it was when it last changed. It is zero for one that
// isn't known.
type Summary struct {
	Used int64
	// Expires is when all of Used is gone.
	Expires int64
	// Tag is what a receipt needs for a refund.
	Tag int64
}

// Summary changes nothing.
func (s *Store) Summary(id *stores.ID) Summary {
	p := s.placeOf(id)
	p.shard.mu.Lock()
	defer p.shard.mu.Unlock()
	var state step.State
	p.load(&state)
	return Summary{Used: state.Used, Expires: state.Expires, Tag: int64(state.Tag)}
}

// AttachWindows gives the results of a call what Redis and kvstore attach to theirs. It is
// for tests, whose shared store is in memory.
func (s *Store) AttachWindows(ops []stores.Op) {
	windows := step.Windows{Counters: len(ops)}
	for i := range ops {
		p := s.placeOf(&ops[i].ID)
		var state step.State
		p.shard.mu.Lock()
		p.load(&state)
		state.Hits = slices.Clone(state.Hits)
		p.shard.mu.Unlock()
		windows.Attach(&ops[i], i, &state, s.Now())
	}
}

// MatchReceipt is [step.State.MatchReceipt] on op's counter.
func (s *Store) MatchReceipt(op *stores.Op) {
	p := s.placeOf(&op.ID)
	p.shard.mu.Lock()
	defer p.shard.mu.Unlock()
	var state step.State
	p.load(&state)
	state.MatchReceipt(s.Now(), op)
}

func (p *place) load(state *step.State) {
	p.spot = p.shard.table.find(p.hash)
	p.shard.load(p.spot, state, p.shard.spareHits(0))
}

package step

import (
	"slices"

	"github.com/throttle/throttle/stores"
)

// A Concurrent limit's Hits are in order of time, and a lease is in one of two states:
//
//	listed   Each of its slots is a Hit, timed at its last renewal, with its Tag as
//	         Value. It is spilled at a renewal that finds many slots in use.
//	spilled  Its slots only add to a cell: one Hit, with a negative Value, for all
//	         that were spilled in 1/32 of the period, timed at the last of them. So
//	         they lapse a little late, and never early. A record of the lease's own
//	         names the cell, for its release or renewal to find.
//
// A new lease is listed if the list has room. So neither the list nor the work of a
// decision grows with the slots held.

const (
	// MaxListed is the length of the list past which leases spill.
	MaxListed = 128

	// A cell's Value is -(name*cellSlots + slots), and a record's Share is the same
	// without the sign. The name is the time at which the cell opened, modulo
	// cellNames. Unlike its At, that stays when the clock steps back.
	cellSlots = 1 << 20
	cellNames = 1 << 31
)

// A Lease is the record of a spilled lease. The zero Lease is none.
type Lease struct {
	// Share is its cell's name and its own slots, as name*cellSlots + slots.
	Share int64
	// Tag is its counter's, which a reset changes.
	Tag uint16
	// Changed is set by Apply if the record must be saved.
	Changed bool
}

func isCell(h Hit) bool { return h.Value < 0 }

func slotsOf(h Hit) int64 {
	if isCell(h) {
		return -h.Value % cellSlots
	}
	return 1
}

// UsesLease reports whether op takes, renews or ends a lease.
func UsesLease(op *stores.Op) bool {
	return op.Limit.Algorithm() == stores.AlgorithmConcurrent &&
		(op.Verb == stores.Refund || op.Cost > 0 && (op.Verb == stores.Charge || op.Verb == stores.Debit))
}

// NeedsLease reports whether op may read or change s.Lease. It is for a store that
// pays for loading one.
func (s *State) NeedsLease(op *stores.Op) bool {
	switch {
	case !UsesLease(op):
		return false
	case op.Verb == stores.Charge:
		return int64(len(s.Hits))+op.Cost > MaxListed && op.Limit.CanFit(op.Cost)
	case op.Verb == stores.Debit:
		return s.cells() > 0 || s.Used+op.Cost > MaxListed
	default:
		return s.cells() > 0 && !s.Lists(op.Tag)
	}
}

// Lists reports whether the lease with this tag is in a Concurrent limit's list.
func (s *State) Lists(tag int64) bool { return s.firstSlot(tag) >= 0 }

func (s *State) firstSlot(tag int64) int {
	for i := range s.Hits {
		if s.Hits[i].Value == tag {
			return i
		}
	}
	return -1
}

func (s *State) dropLapsedSlots(cutoff int64) {
	for len(s.Hits) > 0 && s.Hits[0].At <= cutoff {
		if isCell(s.Hits[0]) {
			s.addCells(-1)
		}
		s.Used -= slotsOf(s.Hits[0])
		s.Hits = s.Hits[1:]
	}
}

func (s *State) takeSlots(now, slots int64, op *stores.Op) {
	crowd := int64(len(s.Hits))
	if s.Used == 0 {
		s.Tag = uint16(op.Tag)
	}
	if op.Verb == stores.Debit {
		s.freeSlots(op)
		crowd = s.Used
	}
	if crowd+slots > MaxListed && s.Lease != nil {
		name := s.addToCell(now, slots, op)
		*s.Lease = Lease{Share: name*cellSlots + slots, Tag: s.Tag, Changed: true}
	} else {
		for range slots {
			s.Hits = append(s.Hits, Hit{At: now, Value: op.Tag})
		}
	}
	s.Used += slots
	s.hitsChanged(op)
}

// addToCell returns the cell's name.
func (s *State) addToCell(now, slots int64, op *stores.Op) int64 {
	value := -(now % cellNames * cellSlots)
	start := now - now%(period(op)/cellsPerPeriod)
	s.addCells(1)
	for i := len(s.Hits) - 1; i >= 0 && s.Hits[i].At >= start; i-- {
		if hit := s.Hits[i]; isCell(hit) && slotsOf(hit)+slots < cellSlots {
			value = hit.Value
			s.Hits = slices.Delete(s.Hits, i, i+1)
			s.addCells(-1)
			break
		}
	}
	s.Hits = append(s.Hits, Hit{At: now, Value: value - slots})
	return -value / cellSlots
}

func (s *State) freeSlots(op *stores.Op) {
	if i := s.firstSlot(op.Tag); i >= 0 {
		others := slices.DeleteFunc(s.Hits[i:], func(slot Hit) bool { return slot.Value == op.Tag })
		s.Used -= int64(len(s.Hits) - i - len(others))
		s.Hits = s.Hits[:i+len(others)]
		s.hitsChanged(op)
	} else if s.Lease != nil && s.Lease.Share != 0 {
		if s.Lease.Tag == s.Tag { // or else the counter has been reset
			s.takeFromCell(s.Lease.Share/cellSlots, s.Lease.Share%cellSlots, op)
		}
		*s.Lease = Lease{Changed: true}
	}
}

func (s *State) takeFromCell(name, slots int64, op *stores.Op) {
	for i, hit := range slices.Backward(s.Hits) {
		if isCell(hit) && -hit.Value/cellSlots == name {
			if slots < slotsOf(hit) {
				s.Hits[i].Value += slots
			} else {
				slots = slotsOf(hit)
				s.Hits = slices.Delete(s.Hits, i, i+1)
				s.addCells(-1)
			}
			s.Used -= slots
			s.hitsChanged(op)
			return
		}
	}
}

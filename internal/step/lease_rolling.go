package step

import "github.com/throttle/throttle/stores"

// An instance of the first release may share a Concurrent limit's counter. It knows
// only listed leases, and takes a cell for one slot. It keeps the cells, Block and
// Remainder as they are, and sets Used to the number of Hits and At to its time.
//
// So a counter with cells is stored with a Block, which makes that instance refuse,
// and which has no other use under this limit. Its Length is the number of cells.
// To spare the instance such refusals, nothing spills for a period after it has
// written. Remainder is what is left of that pause, times stampRange, plus a stamp
// of At that only later releases keep up.

const (
	stampRange = 1 << 27
	// maxUnstamped slots go without a stamp, which would take room in memory.
	maxUnstamped = 16
)

func (s *State) cells() int64 { return s.Block.Length }

func (s *State) addCells(count int64) { s.Block.Length += count }

func (s *State) maySpill() bool { return s.Remainder < stampRange }

func (s *State) needsStamp() bool { return s.Used > maxUnstamped || s.cells() > 0 }

// openSlots is catchUp for a Concurrent limit. It takes off the stamp and the Block,
// which closeSlots puts back.
func (s *State) openSlots(now int64, op *stores.Op) {
	pause := s.Remainder / stampRange
	if s.needsStamp() && s.Remainder%stampRange != s.At%stampRange {
		pause = period(op)
	}
	s.Remainder, s.Block = max(pause-max(now-s.At, 0), 0)*stampRange, Block{Length: s.cells()}
	if s.At > now {
		s.followClockBack(now, false)
	}
	s.At = now
	if s.Expires <= now {
		s.empty()
		s.Block = Block{}
		return
	}
	if s.cells() == 0 {
		s.Used = int64(len(s.Hits))
	} else if s.Used == int64(len(s.Hits)) {
		s.recount()
	}
	s.dropLapsedSlots(now - period(op))
}

func (s *State) recount() {
	s.Used, s.Block = 0, Block{}
	for _, hit := range s.Hits {
		if s.Used += slotsOf(hit); isCell(hit) {
			s.addCells(1)
		}
	}
}

func (s *State) closeSlots() {
	if s.needsStamp() {
		s.Remainder += s.At % stampRange
	}
	if s.cells() > 0 {
		s.Block.Until, s.Block.Forget, s.Block.Room = s.Expires, s.Expires, realBlock
	}
}

package guard

import (
	"context"
	"math"
	"time"

	"github.com/throttle/throttle/stores"
)

const (
	// gatherFor is how long an entry waits for others to share its call. It is also
	// the pause after a call that failed without an outage.
	gatherFor = 10 * time.Millisecond
	// maxRounds is how many one sender has on their way. When the store can't keep up,
	// charges wait longer and so merge more.
	maxRounds = 4
	// A round stops growing at either of these, so that it doesn't hold the server for long.
	maxCountersInRound = 128
	maxEntriesInRound  = 512
)

// A sender takes one Client's backlogs to the store, whether an outage or Overshoot made
// them. It runs goroutines only while it has work, and is guarded by the journal's lock.
// A backlog is in one of these states:
//
//	gathering  It waits for the timer, which makes all in this line ready.
//	ready      It goes with the next round that has room.
//	urgent     It goes before those, and waits for no timer.
//	in a call  The end of that round schedules what is left of it.
//	parked     Its node is down. The end of the outage schedules it.
//
// The three lines may also name counters that have been sent since.
type sender struct {
	client                   *Client
	gathering, ready, urgent []stores.ID
	running                  int
}

type line uint8

const (
	noLine    line = iota
	usualLine      // gathering or ready
	urgentLine
)

func (s *sender) queued() int { return len(s.gathering) + len(s.ready) + len(s.urgent) }

// scheduleAll is for the end of an outage.
func (j *journal) scheduleAll() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for id, b := range j.backlogs {
		j.schedule(id, b)
	}
}

// schedule puts a backlog in line, unless it is there, in a call or parked. It needs j.mu.
func (j *journal) schedule(id stores.ID, b *backlog) {
	s := b.client.sender
	switch {
	case b.answered != nil:
	case b.client.IsDown(id):
		j.stopTrailing(b)
	case b.urgent && b.line != urgentLine:
		b.line = urgentLine
		s.urgent = append(s.urgent, id)
		if len(s.urgent) == 1 {
			s.start()
		}
	case b.line == noLine:
		b.line = usualLine
		s.gathering = append(s.gathering, id)
		if len(s.gathering) == 1 {
			time.AfterFunc(gatherFor, s.endGathering)
		}
	}
}

func (s *sender) start() {
	if s.running < maxRounds {
		s.running++
		go s.run()
	}
}

func (s *sender) endGathering() {
	j := &s.client.guard.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	s.ready = append(s.ready, s.gathering...)
	s.gathering = nil
	rounds := (len(s.ready) + maxCountersInRound - 1) / maxCountersInRound
	for range min(rounds, maxRounds) {
		s.start()
	}
}

func (s *sender) run() {
	for r := s.nextRound(); r != nil; r = s.nextRound() {
		_ = s.client.sendRound(context.Background(), r) // what fails is scheduled again, or lost
	}
}

// nextRound starts to send the counters that are first in line. If there are none, it
// ends this goroutine's turn.
func (s *sender) nextRound() round {
	g := s.client.guard
	g.journal.mu.Lock()
	defer g.journal.mu.Unlock()
	for len(s.urgent)+len(s.ready) > 0 {
		r, _ := g.startRound(s.takeCounters(), math.MaxInt64)
		if r == nil {
			continue
		}
		if len(s.urgent) > 0 {
			s.start()
		}
		return r
	}
	s.running--
	s.urgent = nil
	s.ready = nil
	return nil
}

// takeCounters takes enough for one round out of the lines.
func (s *sender) takeCounters() []stores.ID {
	j := &s.client.guard.journal
	ids := make([]stores.ID, 0, min(len(s.urgent)+len(s.ready), maxCountersInRound))
	entries := 0
	for _, line := range []*[]stores.ID{&s.urgent, &s.ready} {
		for len(*line) > 0 && len(ids) < maxCountersInRound && entries < maxEntriesInRound {
			id := (*line)[0]
			*line = (*line)[1:]
			b := j.backlogs[id]
			if b == nil {
				continue
			}
			b.line = noLine
			if s.client.IsDown(id) {
				j.schedule(id, b) // which parks it, unless it has passed to a client with a longer timeout
				continue
			}
			ids = append(ids, id)
			entries += len(b.entries)
		}
	}
	return ids
}

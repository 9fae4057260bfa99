// Package overrides keeps a limiter's overrides and bans.
//
// A [Set] is this instance's copy of all of them, and requests look into a
// [Snapshot] of it, without a lock. In memory the copy is all there is. A shared
// store holds the set in parts (part.go), each a document, and a small head that
// tells which parts have changed (encode.go). Requests keep the copy fresh
// (refresh.go). Changes, and what the store has lost, are written to it by
// compare-and-swap (write.go).
package overrides

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/core/internal/storeinfo"
)

// Max is how many entries may be in force in a set.
const Max = 10_000

// ErrFull is wrapped by the error of a change that there is no room for.
var ErrFull = errors.New("throttle: there are too many overrides and bans")

// A Set is safe for concurrent use. Its methods take the limiter's documents, since
// the way to those changes with the limiter's Config.
type Set struct {
	snapshot atomic.Pointer[Snapshot]
	// One of these is set, for a shared store or one in memory.
	remote *remote
	shelf  *shelf

	mu    sync.Mutex
	parts [parts]*part
	// reviewDue says that a timer will ask whether the shelf should still keep the set.
	reviewDue bool
}

func newSet() *Set {
	s := new(Set)
	empty := new(part)
	for i := range s.parts {
		s.parts[i] = empty
	}
	return s
}

// Current returns the set as of at most two seconds ago, or else as it was when
// the store last answered. It fails only if ctx ends while it waits for a refresh.
func (s *Set) Current(ctx context.Context, d *storeinfo.Documents) (*Snapshot, error) {
	if s.remote != nil {
		if err := s.freshen(ctx, d); err != nil {
			return nil, err
		}
	}
	return s.snapshot.Load(), nil
}

// Known returns this instance's copy, however old.
func (s *Set) Known() *Snapshot { return s.snapshot.Load() }

// Latest asks the store. With an error it returns what this instance knows.
func (s *Set) Latest(ctx context.Context, d *storeinfo.Documents) (*Snapshot, error) {
	if s.remote == nil {
		return s.snapshot.Load(), nil
	}
	err := d.Find(ctx)
	if err == nil {
		err = cmp.Or(s.pull(ctx, d))
	}
	return s.snapshot.Load(), err
}

// Put makes e, whose Version it sets, the entry for its key.
func (s *Set) Put(ctx context.Context, d *storeinfo.Documents, e Entry) error {
	if s.remote != nil {
		return s.putInStore(ctx, d, &e)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := e.Key.part()
	now := time.Now().UnixMicro()
	if err := s.checkRoom(&e, now); err != nil {
		return err
	}
	s.publish(i, s.parts[i].with(e, now))
	s.keep()
	return nil
}

func (s *Set) checkRoom(e *Entry, now int64) error {
	all := s.snapshot.Load()
	if e.Kind == Clearing || all == nil || all.size < Max || all.Find(e.Key) != nil || len(all.InForce(now)) < Max {
		return nil
	}
	return fmt.Errorf("%w: a limiter holds %d; clear some, or ban wider networks", ErrFull, Max)
}

// publish needs s.mu.
func (s *Set) publish(i int, p *part) {
	s.parts[i] = p
	s.snapshot.Store(newSnapshot(s.parts))
}

package overrides

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/throttle/throttle/core/internal/guard"
	"github.com/throttle/throttle/core/internal/storeinfo"
	"github.com/throttle/throttle/stores"
)

// What a request does depends on the age of the copy:
//
//	fresh  under a second     it uses the copy
//	aging  under two seconds  it starts a refresh, unless one runs, and uses the copy
//	stale  older              it also waits for that refresh
//
// A refresh makes the copy fresh. So does one that fails, or every request would
// wait for one. While the head's node is down, no request starts one or waits.
const (
	refreshAfter = time.Second
	waitAfter    = 2 * time.Second

	// A single failure is usually the start of an outage, which the guard logs.
	logAfterFailures = 3
)

// A remote is what a Set knows of its documents.
type remote struct {
	headID stores.ID
	// slots are under Set.mu, but for their IDs.
	slots [parts]slot

	born time.Time
	// refreshed is when the last refresh began, as the time since born.
	refreshed atomic.Int64
	failures  atomic.Int64

	refreshing singleflight.Group
	// writing is a lock that a context can give up on.
	writing chan struct{}
}

// A slot is the state of one part in the store.
type slot struct {
	id stores.ID
	// stamp is what the head said before the part was last read.
	stamp uint64
	// stored is the document as it was last read or written, at seen.
	stored storedPart
	seen   time.Time
	// unstamped says that the head may not tell of the part's last write.
	unstamped bool
}

type storedPart struct {
	version uint64
	written int64
	// outdated says that the copy holds a change that the document lacks.
	outdated bool
}

// InStore returns an empty copy of the set that a limiter keeps in its documents.
func InStore(d *storeinfo.Documents) *Set {
	const kind = "overrides"
	r := &remote{headID: d.ID(kind), born: time.Now(), writing: make(chan struct{}, 1)}
	for i := range r.slots {
		r.slots[i].id = d.ID(kind, byte(i))
	}
	r.refreshed.Store(int64(-waitAfter))
	s := newSet()
	s.remote = r
	return s
}

func (r *remote) age() time.Duration { return time.Since(r.born) - time.Duration(r.refreshed.Load()) }

func (s *Set) freshen(ctx context.Context, d *storeinfo.Documents) error {
	r := s.remote
	if !d.Found() {
		return nil
	}
	age := r.age()
	if age < refreshAfter || d.IsDown(r.headID) {
		return nil
	}
	done := r.refreshing.DoChan("", func() (any, error) {
		s.refresh(d)
		return nil, nil
	})
	if age < waitAfter {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// refresh returns when it has read all there is to read. Nobody waits for the repairs.
func (s *Set) refresh(d *storeinfo.Documents) {
	r := s.remote
	if r.age() < refreshAfter { // another has just ended
		return
	}
	ctx := context.Background()
	began := time.Since(r.born)
	headErr, partErr := s.pull(ctx, d)
	if headErr == nil {
		r.refreshed.Store(int64(began))
	} else if !d.IsDown(r.headID) {
		r.refreshed.Store(int64(time.Since(r.born)))
	}
	go func() {
		err := headErr
		if err == nil {
			err = cmp.Or(s.repair(ctx, d), partErr)
		}
		r.noteOutcome(d, err)
	}()
}

func (r *remote) noteOutcome(d *storeinfo.Documents, err error) {
	switch {
	case err == nil:
		r.failures.Store(0)
	case !errors.Is(err, guard.ErrOutage):
		failures := r.failures.Add(1)
		if failures == logAfterFailures {
			d.Logger().Warn("throttle: overrides and bans can't be kept in step with the store", "error", err)
		}
	}
}

// pull reads the head, and then the parts that have changed.
func (s *Set) pull(ctx context.Context, d *storeinfo.Documents) (headErr, partErr error) {
	document, err := d.Read(ctx, s.remote.headID)
	if err != nil {
		return err, nil
	}
	var reads sync.WaitGroup
	var errs [parts]error
	s.mu.Lock()
	for i, stamp := range decodeHead(document.Data) {
		if slot := &s.remote.slots[i]; slot.stamp != stamp {
			reads.Go(func() {
				_, _, errs[i] = s.read(ctx, d, i)
				if errs[i] == nil {
					s.mu.Lock()
					defer s.mu.Unlock()
					slot.stamp = stamp
				}
			})
		}
	}
	s.mu.Unlock()
	reads.Wait()
	return nil, cmp.Or(errs[:]...)
}

// read merges a stored part into the copy, and returns the result.
func (s *Set) read(ctx context.Context, d *storeinfo.Documents, i int) (*part, storedPart, error) {
	slot := &s.remote.slots[i]
	document, err := d.Read(ctx, slot.id)
	if err != nil {
		return nil, storedPart{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if document.Version == 0 || document.Version != slot.stored.version {
		p, written := decodePart(document.Data)
		s.adopt(i, p, document.Version, written)
	}
	slot.seen = time.Now()
	return s.parts[i], slot.stored, nil
}

// adopt merges what the store has held under version. It needs s.mu.
func (s *Set) adopt(i int, p *part, version uint64, written int64) {
	s.publish(i, s.parts[i].merge(p, time.Now().UnixMicro()))
	outdated := s.parts[i].knowsMoreThan(p)
	s.remote.slots[i].stored = storedPart{version: version, written: written, outdated: outdated}
}

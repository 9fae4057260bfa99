package overrides

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/throttle/throttle/core/internal/storeinfo"
	"github.com/throttle/throttle/stores"
)

const (
	// A part that is in use is written again once a day, so its documents expire
	// only if the limiter has had no request for over a year.
	lifetime   = 400 * 24 * time.Hour
	renewAfter = 24 * time.Hour
	// The head doesn't tell of a part that the store has lost by itself, as by
	// eviction, so each is read this often.
	auditAfter = time.Minute

	maxTries = 200
	maxPause = 50 * time.Millisecond
)

// putInStore changes the copy only once the store has the change, so that nothing
// is in force that other instances will never hear of.
func (s *Set) putInStore(ctx context.Context, d *storeinfo.Documents, e *Entry) error {
	if err := d.Find(ctx); err != nil {
		return err
	}
	select {
	case s.remote.writing <- struct{}{}:
		defer func() { <-s.remote.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// The other parts matter only for the count, so one that is down stops nothing.
	if err, _ := s.pull(ctx, d); err != nil {
		return err
	}
	if err := s.write(ctx, d, e.Key.part(), e); err != nil {
		return err
	}
	return s.stamp(context.WithoutCancel(ctx), d)
}

// repair puts back what the store has lost, and renews what is in use. It leaves
// that to the next refresh while a change is being made.
func (s *Set) repair(ctx context.Context, d *storeinfo.Documents) (err error) {
	select {
	case s.remote.writing <- struct{}{}:
		defer func() { <-s.remote.writing }()
	default:
		return nil
	}
	for i := range parts {
		if s.needsRepair(i) {
			err = cmp.Or(s.write(ctx, d, i, nil), err)
		}
	}
	return cmp.Or(s.stamp(ctx, d), err)
}

func (s *Set) needsRepair(i int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := &s.remote.slots[i]
	stamped := slot.stamp != 0
	there := slot.stored.version != 0
	return slot.stored.outdated || stamped != there || there && time.Since(slot.seen) >= auditAfter
}

// write brings a stored part up to the copy, and makes the change e, if there is one.
//
// A part that is missing is written even if the copy is empty. Its new stamp then
// has the instances that know more read it, and put back what it lacks.
func (s *Set) write(ctx context.Context, d *storeinfo.Documents, i int, e *Entry) error {
	slot := &s.remote.slots[i]
	return untilSwapped(ctx, func() (bool, error) {
		p, stored, err := s.read(ctx, d, i)
		if err != nil {
			return false, err
		}
		now := time.Now().UnixMicro()
		needsRenewal := len(p.entries) > 0 && now-stored.written >= renewAfter.Microseconds()
		due := e != nil || stored.outdated || stored.written == 0 || needsRenewal
		// The part is marked before the swap, which may fail and yet have worked.
		s.mu.Lock()
		slot.unstamped = slot.unstamped || due || slot.stamp == 0
		s.mu.Unlock()
		if !due {
			return true, nil
		}
		if e == nil {
			p = p.merge(p, now) // drops what has run out
		} else if err := s.checkRoom(e, now); err != nil {
			return false, err
		} else {
			p = p.with(*e, now)
		}
		next := stores.Document{Version: random(), Data: p.encode(now)}
		if len(next.Data) > stores.MaxDocumentBytes {
			const format = "%w: those that are stored with this one fill %d bytes; clear some"
			return false, fmt.Errorf(format, ErrFull, stores.MaxDocumentBytes)
		}
		swapped, err := d.Swap(ctx, slot.id, stored.version, next, lifetime)
		if swapped {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.adopt(i, p, next.Version, now)
		}
		return swapped, err
	})
}

// stamp has the head tell of the parts that this instance has written.
func (s *Set) stamp(ctx context.Context, d *storeinfo.Documents) error {
	r := s.remote
	var stamps head
	s.mu.Lock()
	for i := range r.slots {
		if r.slots[i].unstamped {
			stamps[i] = random()
		}
	}
	s.mu.Unlock()
	if stamps == (head{}) {
		return nil
	}
	return untilSwapped(ctx, func() (bool, error) {
		document, err := d.Read(ctx, r.headID)
		if err != nil {
			return false, err
		}
		old := decodeHead(document.Data)
		next := stamps
		for i := range next {
			next[i] = cmp.Or(next[i], old[i])
		}
		stamped := stores.Document{Version: random(), Data: next.encode()}
		swapped, err := d.Swap(ctx, r.headID, document.Version, stamped, lifetime)
		s.mu.Lock()
		defer s.mu.Unlock()
		for i := range r.slots {
			if slot := &r.slots[i]; swapped && stamps[i] != 0 {
				slot.unstamped = false
				if slot.stamp == old[i] { // else another instance's write is yet to be read
					slot.stamp = stamps[i]
				}
			}
		}
		return swapped, err
	})
}

func untilSwapped(ctx context.Context, try func() (swapped bool, err error)) error {
	for tries := 1; tries <= maxTries; tries++ {
		swapped, err := try()
		if swapped || err != nil {
			return err
		}
		longest := min(time.Duration(tries)*time.Millisecond, maxPause)
		select {
		case <-time.After(1 + rand.N(longest)): // never a timer that is already due
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return fmt.Errorf("%w: other instances kept changing the overrides", stores.ErrBusy)
}

// random makes versions and stamps. A count would repeat once the store has lost its data.
func random() uint64 { return rand.Uint64() | 1 }

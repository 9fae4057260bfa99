package kvstore

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/internal/leases"
	"github.com/throttle/throttle/stores/internal/queue"
)

const (
	// maxPause only takes instances out of step. A growing pause would starve
	// the one that keeps losing.
	maxPause = 500 * time.Microsecond
	// expirySlack is how long a backend on a local clock may keep a value past its TTL.
	expirySlack = 3 * time.Second
)

var errNoChange = errors.New("kvstore: the backend's Update returned nil without calling Change")

// An update works on copies of its requests' ops, since an abandoned one may go on
// after its callers have left.
type update struct {
	ids     []stores.ID
	calls   []call
	clockID uint32
}

// A call is the copy of a request.
type call struct {
	ops []stores.Op
	// Each try starts from the request's records, since one that meets a conflict has changed nothing.
	leasesBefore, leasesAfter leases.Records
}

func compareIDs(a, b stores.ID) int { return bytes.Compare(a[:], b[:]) }

// send carries out a batch of calls in one update.
func (s *store) send(t *queue.Trip) {
	u := &update{clockID: s.clockID}
	if !t.Read(u.copyOps) {
		return
	}
	if !s.run(t, Batch{IDs: u.ids, Snapshot: s.snapshots.get(u.ids[0]), Change: u.change}) {
		return
	}
	t.Finish(func(batch []*queue.Request) {
		s.snapshots.forget(u.calls[0].ops) // where there are snapshots, all calls have one ID
		u.copyResults(batch)
	})
}

// run makes an update, which it repeats after a conflict. If it returns false, the trip has ended.
func (s *store) run(t *queue.Trip, batch Batch) bool {
	ctx := contextFor(t)
	change := batch.Change
	var decided, wrote bool
	batch.MaxWait = t.Timeout() / 3
	batch.Change = func(clock Clock, values [][]byte) []Write {
		writes := change(clock, values)
		decided = true
		wrote = len(writes) > 0
		if !wrote {
			t.Step()
		} else if !t.Write() {
			return nil // the callers have been told that nothing was sent
		}
		return writes
	}
	for ; ; batch.Snapshot = nil {
		decided = false
		switch err := s.backend.Update(ctx, batch); {
		case err == nil && decided && !wrote && batch.Snapshot != nil:
			continue // only a swap shows that a snapshot is still true
		case err == nil && decided:
			return true
		case err == nil:
			t.Fail(errNoChange)
		case !errors.Is(err, ErrConflict):
			t.Fail(err)
		case !t.TurnedAway():
		case t.OutOfPatience():
			t.Fail(fmt.Errorf("%w: %w", stores.ErrBusy, err))
		default:
			time.Sleep(rand.N(maxPause))
			continue
		}
		return false
	}
}

func (u *update) indexOf(id stores.ID) int {
	index, _ := slices.BinarySearchFunc(u.ids, id, compareIDs)
	return index
}

func (u *update) copyOps(batch []*queue.Request) {
	u.calls = make([]call, len(batch))
	u.ids = make([]stores.ID, 0, len(batch))
	for i, r := range batch {
		u.calls[i] = call{ops: slices.Clone(r.Ops), leasesBefore: slices.Clone(r.Leases)}
		for j := range r.Ops {
			u.ids = append(u.ids, r.Ops[j].ID)
		}
	}
	slices.SortFunc(u.ids, compareIDs)
	u.ids = slices.Compact(u.ids)
}

func (u *update) copyResults(batch []*queue.Request) {
	for i, r := range batch {
		copy(r.Ops, u.calls[i].ops)
		copy(r.Leases, u.calls[i].leasesAfter)
	}
}

func (u *update) change(clock Clock, values [][]byte) []Write {
	records := make([]record, len(u.ids))
	changed := make([]bool, len(u.ids))
	for i := range records {
		var readable bool
		records[i], readable = decode(values[i])
		changed[i] = !readable
	}
	for i := range u.calls {
		u.decide(clock, &u.calls[i], records, changed)
	}
	u.attachWindows(records, clock.Now.UnixMicro())

	var writes []Write
	for i, r := range records {
		ttl := micros(r.KeepUntil() - r.At)
		switch {
		case !changed[i]:
		case ttl > 0:
			writes = append(writes, Write{Index: i, Value: r.encode(), TTL: ttl})
		case len(values[i]) > 0:
			writes = append(writes, Write{Index: i})
		}
	}
	return writes
}

func (u *update) attachWindows(records []record, now int64) {
	windows := step.Windows{Counters: len(records)}
	for _, c := range u.calls {
		for i := range c.ops {
			index := u.indexOf(c.ops[i].ID)
			windows.Attach(&c.ops[i], index, &records[index].State, now)
		}
	}
}

// decide carries out one call on the update's records.
func (u *update) decide(clock Clock, c *call, records []record, changed []bool) {
	own := clock.Now.UnixMicro()
	now := own
	var clockID uint32
	if clock.Local {
		clockID = u.clockID
	}
	c.leasesAfter = slices.Clone(c.leasesBefore)
	states := make([]step.State, len(c.ops))
	for i := range c.ops {
		r := &records[u.indexOf(c.ops[i].ID)]
		states[i] = r.State
		states[i].Lease = c.leasesAfter.Of(i)
		// The steps follow a clock that has stepped back. If they followed a
		// slower instance too, each turn of a faster one would gain the skew.
		if clock.Local && r.clockID != u.clockID && r.At > now {
			now = r.At
			clockID = r.clockID
		}
	}
	step.Apply(step.Clock{Now: now}, c.ops, states)
	for i, state := range states {
		if now > own {
			addLag(&c.ops[i], micros(now-own), micros(state.KeepUntil()-now)+expirySlack)
		}
		if state.Changed {
			state.Changed = false
			index := u.indexOf(c.ops[i].ID)
			records[index] = record{State: state, clockID: clockID}
			changed[index] = true
		}
	}
}

// addLag restates a result on this instance's clock. For this instance the key's
// time stands still until it has caught up, or until the value is gone.
func addLag(op *stores.Op, lag, gone time.Duration) {
	op.Result.Now -= lag.Microseconds()
	if op.Limit.Algorithm() == stores.AlgorithmConcurrent {
		return
	}
	for _, wait := range []*time.Duration{&op.Result.RetryAfter, &op.Result.ResetAfter} {
		if *wait > 0 {
			*wait = max(*wait, min(*wait+lag, gone))
		}
	}
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

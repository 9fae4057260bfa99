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
	"github.com/throttle/throttle/stores/internal/crowd"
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
	calls   [][]stores.Op
	clockID uint32

	// leases are those whose records are among ids, and lacking the ops whose records aren't.
	leases    map[crowd.Lease]stores.ID
	lacking   []*stores.Op
	usedLease bool
	// taken holds the records that runInTurn has removed from the backend.
	taken map[stores.ID][]byte
}

func compareIDs(a, b stores.ID) int { return bytes.Compare(a[:], b[:]) }

// send carries out a batch of calls in one update.
func (s *store) send(t *queue.Trip) {
	u := &update{clockID: s.clockID}
	if !t.Read(u.copyOps) {
		return
	}
	u.expectLeases(&s.crowded)
	for again := true; again; again = len(u.lacking) > 0 {
		var ok bool
		if len(u.lacking) > 0 {
			ok = s.runWithLeases(t, u)
		} else {
			ok = s.run(t, Batch{IDs: u.ids, Snapshot: s.snapshots.get(u.ids[0]), Change: u.change})
		}
		if !ok || len(u.lacking) > 0 && !t.TurnedAway() {
			return
		}
	}
	u.noteCrowds(&s.crowded)
	t.Finish(func(batch []*queue.Request) {
		s.snapshots.forget(u.calls[0]) // where there are snapshots, all calls have one ID
		u.copyResults(batch)
	})
}

// run makes an update, which it repeats after a conflict. If it returns false, the trip has ended.
func (s *store) run(t *queue.Trip, batch Batch) bool {
	ctx, change := queue.Carrying(t), batch.Change
	var decided, wrote bool
	batch.MaxWait = t.Timeout() / 3
	batch.Change = func(clock Clock, values [][]byte) []Write {
		writes := change(clock, values)
		if decided, wrote = true, len(writes) > 0; !wrote {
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
	u.calls, u.ids = make([][]stores.Op, len(batch)), make([]stores.ID, 0, len(batch))
	for i, r := range batch {
		u.calls[i] = slices.Clone(r.Ops)
		for j := range r.Ops {
			u.ids = append(u.ids, r.Ops[j].ID)
		}
	}
	slices.SortFunc(u.ids, compareIDs)
	u.ids = slices.Compact(u.ids)
}

func (u *update) copyResults(batch []*queue.Request) {
	for i, r := range batch {
		copy(r.Ops, u.calls[i])
	}
}

func (u *update) change(clock Clock, values [][]byte) []Write {
	records, changed := make([]record, len(u.ids)), make([]bool, len(u.ids))
	for i := range records {
		var readable bool
		records[i], readable = decode(values[i])
		changed[i] = !readable
	}
	u.lacking = nil
	var indexes []int
	for _, ops := range u.calls {
		indexes = indexes[:0]
		for i := range ops {
			indexes = append(indexes, u.indexOf(ops[i].ID))
		}
		u.decide(clock, ops, indexes, records, changed)
	}
	if len(u.lacking) > 0 {
		return nil
	}
	u.attachWindows(records, clock.Now.UnixMicro())

	var writes []Write
	for i, r := range records {
		ttl := micros(r.KeepUntil() - r.At)
		switch {
		case !changed[i] && !r.Changed: // which only a lease's record still is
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
	for _, ops := range u.calls {
		for i := range ops {
			index := u.indexOf(ops[i].ID)
			windows.Attach(&ops[i], index, &records[index].State, now)
		}
	}
}

// decide carries out one call, whose ops belong to the records at indexes.
func (u *update) decide(clock Clock, ops []stores.Op, indexes []int, records []record, changed []bool) {
	own := clock.Now.UnixMicro()
	now, clockID := own, uint32(0)
	if clock.Local {
		clockID = u.clockID
	}
	states := make([]step.State, len(ops))
	for i, index := range indexes {
		r := records[index]
		states[i] = r.State
		states[i].Lease = u.leaseFor(&ops[i], &r.State, records)
		// The steps follow a clock that has stepped back. If they followed a
		// slower instance too, each turn of a faster one would gain the skew.
		if clock.Local && r.clockID != u.clockID && r.At > now {
			now, clockID = r.At, r.clockID
		}
	}
	step.Apply(step.Clock{Now: now}, ops, states)
	for i, state := range states {
		if now > own {
			addLag(&ops[i], micros(now-own), micros(state.KeepUntil()-now)+expirySlack)
		}
		if state.Changed {
			state.Changed, state.Lease = false, nil
			records[indexes[i]], changed[indexes[i]] = record{State: state, clockID: clockID}, true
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

package kvstore

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/internal/queue"
)

// A call with several charges checks them all first. On a [BulkBackend] the checks
// of many calls share one read, whose snapshots spare the charges theirs.

const (
	maxReads   = 2 // at once on a server
	maxReadOps = 512
)

// readAll answers those ops that turn out to write nothing, or gives them an
// error. It returns the indexes of the others.
func (s *store) readAll(
	ctx context.Context, timeout time.Duration, ops []stores.Op, nodes []string, errs []error,
) (rest []int) {
	type share struct {
		node    string
		indexes []int
		ops     []stores.Op
		request *queue.Request
	}
	var shares []share
	for i, op := range ops {
		if s.bulk == nil || op.Verb != stores.Check && op.Verb != stores.Peek {
			rest = append(rest, i)
			continue
		}
		at := slices.IndexFunc(shares, func(h share) bool { return h.node == nodes[i] })
		if at < 0 {
			at = len(shares)
			shares = append(shares, share{node: nodes[i]})
		}
		shares[at].indexes = append(shares[at].indexes, i)
		shares[at].ops = append(shares[at].ops, op)
	}
	for i, h := range shares {
		shares[i].request = s.queuesFor(h.node).reads.Submit(ctx, timeout, h.ops)
	}
	for _, h := range shares {
		err := s.blame(h.node, h.request.Wait())
		for j, i := range h.indexes {
			if err == nil && h.ops[j].Result.Now == 0 {
				rest = append(rest, i)
			} else {
				ops[i].Result = h.ops[j].Result
				errs[i] = err
			}
		}
	}
	slices.Sort(rest)
	return rest
}

// sendReads decides each op of a batch by itself. It leaves no result for those
// of an ID that needs a write, as when a refusal starts a block.
func (s *store) sendReads(t *queue.Trip) {
	u := &update{clockID: s.clockID}
	var places []*atomic.Pointer[Snapshot]
	running := t.Read(func(batch []*queue.Request) {
		u.copyOps(batch)
		places = s.snapshots.expect(u.ids)
	})
	if !running {
		return
	}
	clock, snapshots, err := s.bulk.ReadAll(contextFor(t), u.ids)
	if err != nil {
		t.Fail(err)
		return
	}
	values := make([][]byte, len(snapshots))
	for i := range snapshots {
		values[i] = snapshots[i].Value
		places[i].Store(&snapshots[i])
	}

	each := update{ids: u.ids, clockID: u.clockID}
	for _, c := range u.calls {
		for one := range slices.Chunk(c.ops, 1) {
			each.calls = append(each.calls, call{ops: one})
		}
	}
	written := map[stores.ID]bool{}
	for _, write := range each.change(clock, values) {
		written[u.ids[write.Index]] = true
	}
	for _, c := range each.calls {
		if written[c.ops[0].ID] {
			c.ops[0].Result = stores.Result{}
		}
	}
	t.Finish(u.copyResults)
}

// snapshots holds what was read for the calls that are running. An ID gets its
// place before it is read and loses it when this instance updates it, so a read
// that such an update overtakes leaves nothing behind.
type snapshots struct {
	mu     sync.Mutex
	places map[stores.ID]*atomic.Pointer[Snapshot]
}

func (s *snapshots) expect(ids []stores.ID) []*atomic.Pointer[Snapshot] {
	places := make([]*atomic.Pointer[Snapshot], len(ids))
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, id := range ids {
		if s.places[id] == nil {
			s.places[id] = new(atomic.Pointer[Snapshot])
		}
		places[i] = s.places[id]
	}
	return places
}

func (s *snapshots) get(id stores.ID) *Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place := s.places[id]; place != nil {
		return place.Load()
	}
	return nil
}

func (s *snapshots) forget(ops []stores.Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range ops {
		delete(s.places, ops[i].ID)
	}
}

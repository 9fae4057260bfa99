package queue

import (
	"container/list"
	"encoding/binary"
	"slices"
	"time"

	"github.com/throttle/throttle/stores"
)

// A backlog holds the queued requests and makes batches of them.
type backlog struct {
	maxRequests, maxOps, maxIDs int

	size   int
	order  list.List // of *group, oldest first
	groups map[string]*group
	// out holds the IDs of the trips that are out, if those exclude one another.
	out idSet
}

// A group is requests that can always share a trip, oldest first. They have one
// timeout, and the same IDs if trips exclude one another. A request that shares
// no trip is alone in a group without a name.
type group struct {
	alone      bool
	name       string
	timeout    time.Duration
	ids        []stores.ID
	place      *list.Element
	head, tail *Request
}

type idSet map[stores.ID]bool

func (s idSet) holdsAny(ids []stores.ID) bool {
	return slices.ContainsFunc(ids, func(id stores.ID) bool { return s[id] })
}

func (s idSet) add(ids []stores.ID) {
	for _, id := range ids {
		s[id] = true
	}
}

func newBacklog(o Options) backlog {
	return backlog{
		maxRequests: o.MaxRequests, maxOps: o.MaxOps, maxIDs: o.MaxIDs,
		groups: map[string]*group{}, out: idSet{},
	}
}

// add queues r, and reports whether it is free of the trips that are out.
func (b *backlog) add(r *Request) (free bool) {
	g := b.groupFor(r)
	if g.tail == nil {
		g.head = r
	} else {
		g.tail.next = r
	}
	r.group = g
	r.prev = g.tail
	g.tail = r
	b.size++
	return !b.out.holdsAny(g.ids)
}

func (b *backlog) groupFor(r *Request) *group {
	if r.send != nil {
		g := &group{alone: true, timeout: r.timeout}
		g.place = b.order.PushBack(g)
		return g
	}
	if last := b.order.Back(); b.maxIDs == 0 && last != nil {
		if g := last.Value.(*group); g.timeout == r.timeout && !g.alone {
			return g // saves Redis the lookup
		}
	}
	var ops []stores.Op
	if b.maxIDs > 0 {
		ops = r.Ops
	}
	name := binary.LittleEndian.AppendUint64(make([]byte, 0, 72), uint64(r.timeout))
	for i := range ops {
		name = append(name, ops[i].ID[:]...)
	}
	g := b.groups[string(name)]
	if g == nil {
		g = &group{name: string(name), timeout: r.timeout, ids: make([]stores.ID, len(ops))}
		for i := range ops {
			g.ids[i] = ops[i].ID
		}
		b.groups[g.name] = g
		g.place = b.order.PushBack(g)
	}
	return g
}

func (b *backlog) remove(r *Request) {
	g := r.group
	if r.prev == nil {
		g.head = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		g.tail = r.prev
	} else {
		r.next.prev = r.prev
	}
	r.group = nil
	r.prev = nil
	r.next = nil
	b.size--
	if g.head == nil {
		b.order.Remove(g.place)
		delete(b.groups, g.name)
	}
}

func (b *backlog) drop(r *Request, err error) {
	b.remove(r)
	r.finish(err)
}

// dropOldest drops from the front of each group, as long as reason returns an error.
func (b *backlog) dropOldest(reason func(*Request) error) {
	for next := b.order.Front(); next != nil; {
		g := next.Value.(*group)
		next = next.Next()
		for g.head != nil {
			err := reason(g.head)
			if err == nil {
				break
			}
			b.drop(g.head, err)
		}
	}
}

// take removes the oldest requests that can go together now. Their IDs stay out
// of other batches until admit.
func (b *backlog) take() (batch []*Request, ids []stores.ID) {
	taken := idSet{}
	batch = b.gather(taken)
	for id := range taken {
		b.out[id] = true
		ids = append(ids, id)
	}
	return batch, ids
}

func (b *backlog) gather(taken idSet) (batch []*Request) {
	// Later requests stay behind one that has to wait, or one with several IDs could starve.
	awaited := idSet{}
	ops := 0
	for next := b.order.Front(); next != nil && (b.maxIDs == 0 || len(taken) < b.maxIDs); {
		g := next.Value.(*group)
		next = next.Next()
		needsOwnTrip := len(batch) > 0 && (g.alone || g.timeout != batch[0].timeout)
		if needsOwnTrip || b.out.holdsAny(g.ids) || awaited.holdsAny(g.ids) {
			awaited.add(g.ids)
			continue
		}
		before := len(batch)
		for r := g.head; r != nil; r = g.head {
			if err := r.ctx.Err(); err != nil {
				b.drop(r, NotSent(err))
				continue
			}
			ops += len(r.Ops)
			if len(batch) == b.maxRequests || len(batch) > 0 && ops > b.maxOps {
				if len(batch) > before {
					taken.add(g.ids)
					b.order.MoveToBack(g.place) // a flood takes turns with other keys
				}
				return batch
			}
			if batch == nil && b.maxIDs == 0 {
				batch = make([]*Request, 0, min(b.size, b.maxRequests))
			}
			b.remove(r)
			batch = append(batch, r)
			if g.alone {
				return batch
			}
		}
		if len(batch) > before {
			taken.add(g.ids)
		}
	}
	return batch
}

// admit lets a trip's IDs into batches again.
func (b *backlog) admit(ids []stores.ID) {
	for _, id := range ids {
		delete(b.out, id)
	}
}

package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/internal/weakly"
	"github.com/throttle/throttle/stores"
)

// Each node has a breaker for each timeout that limiters use, since a server
// that is too slow for one may be quick enough for another. Its states are:
//
//	closed  Calls go to the node. A failure opens the breaker, unless the node
//	        answered another call meanwhile. A timeout opens only the breakers
//	        whose own timeout is no longer.
//	open    No request waits for the node. It is probed in the background, and the
//	        first probe that succeeds closes the breaker and starts the replay.
//
// A general breaker would take a lock around every healthy call, and make a
// client's request wait as its probe.

const (
	// Most outages are stalls, so a node is probed often at first.
	firstProbesEvery, firstProbesFor = 100 * time.Millisecond, time.Second
	probeEvery                       = 500 * time.Millisecond
	remindEvery                      = time.Minute
)

type health struct {
	mu        sync.Mutex
	byTimeout []*breakers

	// The latest answers keep an ID, since finding its node takes longer than a
	// healthy call should spend.
	answersMu sync.Mutex
	answered  int
	answers   [64]struct {
		id stores.ID
		at int64
	}
}

// breakers are those of all nodes under one timeout.
type breakers struct {
	guard   *guard
	timeout time.Duration
	// open is nil while all are closed. It is replaced, never changed, under health.mu.
	open    atomic.Pointer[map[string]*outage]
	clients []weak.Pointer[Client] // under health.mu
}

type outage struct {
	node            string
	began, reminded time.Time
	// explained says that the log has named a fault that won't pass by itself.
	explained bool
	// cause is the latest failure.
	cause atomic.Pointer[error]
}

// join returns the breakers that c shares, and has it told of their outages.
func (g *guard) join(c *Client) *breakers {
	h := &g.health
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.byTimeout, func(b *breakers) bool { return b.timeout == c.options.Timeout })
	if i < 0 {
		i, h.byTimeout = len(h.byTimeout), append(h.byTimeout, &breakers{guard: g, timeout: c.options.Timeout})
	}
	b := h.byTimeout[i]
	if len(b.clients) == cap(b.clients) {
		b.clients = slices.DeleteFunc(b.clients, func(c weak.Pointer[Client]) bool { return c.Value() == nil })
	}
	b.clients = append(b.clients, weak.Make(c))
	return b
}

func (b *breakers) leave(c *Client) {
	b.guard.health.mu.Lock()
	defer b.guard.health.mu.Unlock()
	b.clients = slices.DeleteFunc(b.clients, func(other weak.Pointer[Client]) bool { return other.Value() == c })
}

func (h *health) noteAnswer(t trip, ops []stores.Op) {
	if !h.answersMu.TryLock() { // another answer is being noted
		return
	}
	defer h.answersMu.Unlock()
	h.answered++
	if op := &ops[h.answered%len(ops)]; Judged(op) {
		answer := &h.answers[h.answered%len(h.answers)]
		answer.id, answer.at = op.ID, t.answered
	}
}

func (g *guard) answeredAfter(node string, after int64) bool {
	g.health.answersMu.Lock()
	answers := g.health.answers
	g.health.answersMu.Unlock()
	for _, answer := range answers {
		if answer.at > after && g.node(answer.id) == node {
			return true
		}
	}
	return false
}

// failed opens the breakers that a failed trip to node speaks for.
func (c *Client) failed(t trip, node string, cause error) {
	g, timeout := c.guard, c.options.Timeout
	// An answer just after the call was sent may be the last before a stall.
	if g.answeredAfter(node, max(t.sent, t.answered-timeout.Microseconds()/2)) {
		return
	}
	g.health.mu.Lock()
	all := g.health.byTimeout
	g.health.mu.Unlock()
	for _, b := range all {
		if b.timeout > timeout && errors.Is(cause, deadline.ErrExceeded) {
			continue
		}
		o := &outage{node: node, began: time.Now(), reminded: time.Now(), explained: misconfigured(cause)}
		if o.cause.Store(&cause); b.set(node, o) {
			b.log(slog.LevelError, "throttle: the store is "+condition(cause), "node", node, "cause", cause)
			b.notify(node, cause)
			b.scheduleProbe(o, micros(t.answered-t.sent))
		}
	}
}

// set opens node's breaker, or with nil closes it, and reports whether that changed anything.
func (b *breakers) set(node string, o *outage) bool {
	b.guard.health.mu.Lock()
	defer b.guard.health.mu.Unlock()
	open := map[string]*outage{}
	maps.Copy(open, b.outages())
	if (open[node] == nil) == (o == nil) {
		return false
	}
	if open[node] = o; o == nil {
		delete(open, node)
	}
	if len(open) == 0 {
		b.open.Store(nil)
	} else {
		b.open.Store(&open)
	}
	return true
}

func (b *breakers) outages() map[string]*outage {
	if open := b.open.Load(); open != nil {
		return *open
	}
	return nil
}

func (b *breakers) isOpen(id stores.ID) bool {
	open := b.outages()
	return open != nil && open[b.guard.node(id)] != nil
}

func (b *breakers) openNodes() []string { return slices.Sorted(maps.Keys(b.outages())) }

// scheduleProbe counts the pause from the start of the last try, which took so
// long. A stalled server thus always has a probe to answer when it goes on.
func (b *breakers) scheduleProbe(o *outage, took time.Duration) {
	pause := probeEvery
	if time.Since(o.began) < firstProbesFor {
		pause = firstProbesEvery
	}
	weakly.After(pause-took, b, func(b *breakers) {
		start := time.Now()
		err := b.probe(o)
		if err == nil || errors.Is(err, stores.ErrBusy) {
			b.recovered(o)
			return
		}
		o.cause.Store(&err)
		b.notify(o.node, err)                   // for limiters that were made since it began
		if misconfigured(err) && !o.explained { // a server came back, but with a fault
			o.explained, o.reminded = true, time.Now()
			b.log(slog.LevelError, "throttle: the store is "+condition(err), "node", o.node, "cause", err)
		} else if time.Since(o.reminded) >= remindEvery {
			o.reminded = time.Now()
			b.log(slog.LevelError, "throttle: the store is still "+condition(err), "node", o.node, "cause", err, "for", time.Since(o.began).Round(time.Second))
		}
		b.scheduleProbe(o, time.Since(start))
	})
}

func misconfigured(cause error) bool { return errors.Is(cause, stores.ErrMisconfigured) }

// condition is the log's word for a node that fails with cause.
func condition(cause error) string {
	if misconfigured(cause) {
		return "misconfigured"
	}
	return "down"
}

// probe writes, since a read-only or full server still answers reads. One that is
// misconfigured may take a first write too, and has to do more. A node that holds no
// keys any more, as after a failover, has no outage either.
func (b *breakers) probe(o *outage) error {
	const tries = 4096
	for range tries {
		var id stores.ID
		rand.Read(id[:])
		switch {
		case b.guard.node(id) != o.node:
		case o.explained:
			return b.guard.exercise(context.Background(), b.timeout, id, nil)
		default:
			return b.guard.apply(context.Background(), b.timeout, probeOps(id))
		}
	}
	return nil
}

func probeOps(id stores.ID) []stores.Op {
	return []stores.Op{{ID: id, Verb: stores.Put, Tag: 1, For: time.Second}}
}

func (b *breakers) recovered(o *outage) {
	// Told first, so that the start of the next outage can't be told before it.
	b.log(slog.LevelInfo, "throttle: the store is back", "node", o.node, "after", time.Since(o.began).Round(time.Millisecond))
	b.notify(o.node, nil)
	b.set(o.node, nil)
	b.guard.drainAfter(0)
}

func (b *breakers) liveClients() (live []*Client) {
	b.guard.health.mu.Lock()
	defer b.guard.health.mu.Unlock()
	for _, pointer := range b.clients {
		if c := pointer.Value(); c != nil {
			live = append(live, c)
		}
	}
	return live
}

func (b *breakers) notify(node string, cause error) {
	for _, c := range b.liveClients() {
		c.tell(node, cause)
	}
}

// told holds the nodes that a limiter's hook has last heard to be down.
type told struct{ nodes sync.Map }

// tell passes on the start and the end of an outage, each once.
func (c *Client) tell(node string, cause error) {
	hook := c.options.OnOutage
	if hook == nil {
		return
	}
	var wasDown bool
	if cause == nil {
		_, wasDown = c.told.nodes.LoadAndDelete(node)
	} else {
		_, wasDown = c.told.nodes.LoadOrStore(node, true)
	}
	if wasDown == (cause == nil) {
		hook(node, cause)
	}
}

// log tells each logger once, however many limiters share it.
func (b *breakers) log(level slog.Level, message string, args ...any) {
	told := map[*slog.Logger]bool{}
	for _, c := range b.liveClients() {
		if !told[c.options.Logger] {
			told[c.options.Logger] = true
			c.logger().Log(context.Background(), level, message, args...)
		}
	}
}

func (c *Client) logger() *slog.Logger {
	return cmp.Or(c.options.Logger, slog.Default()).With("limiter", c.options.Name)
}

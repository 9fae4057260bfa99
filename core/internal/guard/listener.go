package guard

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
)

// A listener is where outages are reported to one limiter. It passes from each Client to
// the one that takes its place, and goes with the limiter.
type listener struct {
	// client is nil until the first has been made.
	client atomic.Pointer[Client]
	// reportedDown has a key for each node whose outage OnOutage has seen start, but not end.
	reportedDown sync.Map
}

func (h *health) newListener() *listener {
	return h.listeners.LoadOrAdd(h.lastListener.Add(1), func() *listener { return new(listener) })
}

// clients returns the present Client of each limiter that uses b.
func (b *breakers) clients() (clients []*Client) {
	for _, l := range b.guard.health.listeners.Values() {
		if c := l.client.Load(); c != nil && c.breakers == b {
			clients = append(clients, c)
		}
	}
	return clients
}

func (b *breakers) notify(node string, cause error) {
	for _, c := range b.clients() {
		c.notify(node, cause)
	}
}

// notify passes on the start of an outage, or with a nil cause its end, each once.
func (c *Client) notify(node string, cause error) {
	hook := c.options.OnOutage
	if hook == nil {
		return
	}
	if cause == nil {
		if _, wasDown := c.listener.reportedDown.LoadAndDelete(node); wasDown {
			hook(node, nil)
		}
		return
	}
	if _, wasDown := c.listener.reportedDown.LoadOrStore(node, true); !wasDown {
		hook(node, cause)
	}
}

// log writes to each logger once, however many limiters share it.
func (b *breakers) log(level slog.Level, message string, args ...any) {
	done := map[*slog.Logger]bool{}
	for _, c := range b.clients() {
		if !done[c.options.Logger] {
			done[c.options.Logger] = true
			c.Logger().Log(context.Background(), level, message, args...)
		}
	}
}

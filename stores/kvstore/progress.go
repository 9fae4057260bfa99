package kvstore

import (
	"context"

	"github.com/throttle/throttle/stores/internal/queue"
)

// Progress is for a backend that makes several round trips before it calls Change. Call it
// on getting a connection and after each answer, with the context that Update or ReadAll
// was given. The next round trip then has a timeout of its own.
func Progress(ctx context.Context) {
	if t, ok := ctx.Value(tripKey{}).(*queue.Trip); ok {
		t.Step()
	}
}

// WatchPool is for a backend that may have to wait for a connection. Call it before the
// wait, with the context that Update or ReadAll was given. Until Progress or Change is
// called, the time doesn't count against the server whenever usedUp reports that others
// hold all the connections. A wait that lasts too long then ends in stores.ErrBusy, which
// is no outage.
//
// Another goroutine calls usedUp, which must not block or call this package.
func WatchPool(ctx context.Context, usedUp func() bool) {
	if t, ok := ctx.Value(tripKey{}).(*queue.Trip); ok {
		t.WatchPool(usedUp)
	}
}

type tripKey struct{}

// contextFor returns the context that a backend gets for a trip.
func contextFor(t *queue.Trip) context.Context {
	return context.WithValue(t.Context(), tripKey{}, t)
}

package guard

import (
	"context"
	"errors"
	"fmt"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/stores"
)

// ErrOutage wraps the error of a shared store that is down.
var ErrOutage = errors.New("throttle: the store is down")

// errBreakerOpen is the error of a call that wasn't even tried.
var errBreakerOpen = fmt.Errorf("%w: %w", ErrOutage, stores.ErrNotSent)

// A trip is when a call was sent and answered, on the view's clock.
type trip struct{ sent, answered int64 }

// send makes one call to the store, and reports to health and the hook how it went.
// A failure of the store wraps ErrOutage.
func (c *Client) send(ctx context.Context, ops []stores.Op) (trip, error) {
	if err := ctx.Err(); err != nil {
		return trip{}, err
	}
	g := c.guard
	for i := range ops {
		ops[i].Result = stores.Result{}
	}
	t := trip{sent: g.view.now()}
	err := c.breakers.store.Apply(ctx, ops)
	t.answered = g.view.now()
	if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return t, err // the caller hung up, which says nothing of the store
	}
	if hook := c.options.OnCall; hook != nil {
		hook(micros(t.answered-t.sent), err)
	}
	switch {
	case err == nil:
		g.health.noteAnswer(t, ops)
		return t, nil
	case errors.Is(err, stores.ErrBusy):
		return t, err
	}
	failures := nodeErrors(err)
	if failures == nil {
		c.noteFailure(t, g.store.Node(ops[0].ID), err)
	}
	for _, failure := range failures {
		c.noteFailure(t, failure.Node, failure)
	}
	return t, fmt.Errorf("%w: %w", ErrOutage, err)
}

// CallNode makes a call that isn't for a counter, unless id's node is down.
//
// A timeout opens the breaker, so that no decision waits for the same silence again. Any
// other failure may be the call's own, as when a backend finds a document too large, and
// must not make an outage for the counters.
func (c *Client) CallNode(id stores.ID, call func() error) error {
	if c.IsDown(id) {
		return errBreakerOpen
	}
	g := c.guard
	t := trip{sent: g.view.now()}
	err := call()
	if !errors.Is(err, deadline.ErrExceeded) {
		return err
	}
	t.answered = g.view.now()
	c.noteFailure(t, g.store.Node(id), err)
	return fmt.Errorf("%w: %w", ErrOutage, err)
}

// nodeErrors finds every NodeError in err's tree.
func nodeErrors(err error) (all []*stores.NodeError) {
	switch err := err.(type) { //nolint:errorlint // this is the walk through wrapped errors
	case *stores.NodeError:
		return append(all, err)
	case interface{ Unwrap() error }:
		return nodeErrors(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			all = append(all, nodeErrors(part)...)
		}
	}
	return all
}

// mayHaveRun reports whether a failed call may have changed the store.
func mayHaveRun(err error) bool {
	return errors.Is(err, ErrOutage) && !errors.Is(err, stores.ErrNotSent)
}

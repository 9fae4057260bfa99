package queue

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/stores"
)

var errSilent = NotSent(deadline.ErrExceeded)

// Unsent reports whether err says that its call changed nothing.
func Unsent(err error) bool {
	return errors.Is(err, stores.ErrNotSent) || errors.Is(err, stores.ErrBusy)
}

// NotSent makes err say that its call changed nothing.
func NotSent(err error) error {
	if err == nil || Unsent(err) {
		return err
	}
	return fmt.Errorf("%w; %w", err, stores.ErrNotSent)
}

// Explain turns a client's error into a store's. Any timeout becomes
// [deadline.ErrExceeded], and no context's error can pass for the caller's.
func Explain(cause error, mayHaveRun bool) error {
	err := cause
	if netErr, ok := errors.AsType[net.Error](cause); ofContext(cause) {
		err = fmt.Errorf("%w: %s", deadline.ErrExceeded, cause.Error())
	} else if ok && netErr.Timeout() {
		err = fmt.Errorf("%w: %w", deadline.ErrExceeded, cause)
	}
	if !mayHaveRun || Unsent(cause) {
		return NotSent(err)
	}
	return err
}

// Blame names the server in a request's error, unless the store was only busy or
// the caller hung up.
func Blame(node string, err error) error {
	if err == nil || errors.Is(err, stores.ErrBusy) || ofContext(err) {
		return err
	}
	return &stores.NodeError{Node: node, Err: err}
}

func ofContext(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

func panicError(cause any) error { return fmt.Errorf("panic in a call to the store: %v", cause) }

package storeinfo

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/internal/wrapped"
	"github.com/throttle/throttle/stores"
)

// A Caller calls a store under one timeout.
type Caller struct {
	*Info
	timeout  time.Duration
	callback wrapped.Callback
}

// Within returns a Caller that gives the store's server so long to answer.
func (info *Info) Within(timeout time.Duration) *Caller {
	callback := func(store any) time.Duration {
		info.add(store)
		return timeout
	}
	return &Caller{Info: info, timeout: timeout, callback: callback}
}

// Timeout returns what Within was given.
func (c *Caller) Timeout() time.Duration { return c.timeout }

// Apply always calls the Apply of the outermost store, so that no wrapper is skipped.
func (c *Caller) Apply(ctx context.Context, ops []stores.Op) (err error) {
	ctx = wrapped.WithCallback(ctx, c.callback)
	if _, ok := c.store.(stores.Queued); ok {
		defer deadline.Recover(&err)
		return c.store.Apply(ctx, ops) // it keeps the deadline, which the callback gives it
	}
	own := slices.Clone(ops) // an abandoned call goes on writing to it
	var returned atomic.Bool
	err = deadline.Run(ctx, c.timeout, func(ctx context.Context) error {
		defer returned.Store(true)
		return c.store.Apply(ctx, own)
	})
	if returned.Load() {
		copy(ops, own)
	}
	return err
}

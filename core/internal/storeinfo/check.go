package storeinfo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/stores"
)

// maxSkew is far beyond what NTP allows, and where a calendar period visibly ends at the wrong time.
const maxSkew = time.Minute

// Check is a limiter's Check. It knows of no breaker, so it neither obeys nor opens one.
func (c *Caller) Check(ctx context.Context) (unknown []string, err error) {
	type findings struct {
		unknown []string
		err     error
	}
	done := make(chan findings, 1)
	go func() { // since a caller can't leave a call that is on its way
		unknown, err := c.check(ctx)
		done <- findings{unknown, err}
	}()
	var found findings
	select {
	case found = <-done:
	case <-ctx.Done():
		found.err = ctx.Err()
	}
	if found.err != nil {
		return found.unknown, fmt.Errorf("throttle: checking %s: %w", cmp.Or(c.Name(), "the store"), found.err)
	}
	return found.unknown, nil
}

func (c *Caller) check(ctx context.Context) (unknown []string, err error) {
	err = c.OnEachNode(func(id stores.ID) error { return c.checkNode(ctx, id) })
	abilities := c.abilities.Load()
	switch {
	case err != nil && !errors.Is(err, stores.ErrMisconfigured):
		return []string{"the store's settings, since a test call failed"}, err
	case abilities.checker == nil && inMemory(abilities.documents):
		return nil, err
	case abilities.checker == nil:
		return []string{"the store's settings, since it has no Check method"}, err
	}
	unknown, fault := c.checkSettings(ctx, abilities.checker)
	return unknown, errors.Join(err, fault)
}

func (c *Caller) checkNode(ctx context.Context, id stores.ID) error {
	skew, err := c.Exercise(ctx, id)
	if err == nil {
		err = checkClock(skew)
	}
	_, named := errors.AsType[*stores.NodeError](err)
	if node := c.Node(id); err != nil && node != "" && !named {
		return &stores.NodeError{Node: node, Err: err}
	}
	return err
}

func checkClock(skew time.Duration) error {
	if skew.Abs() <= maxSkew {
		return nil
	}
	way := "ahead of"
	if skew < 0 {
		way = "behind"
	}
	const format = "the store's clock is %v %s this instance's; %w: keep both in step with NTP"
	return fmt.Errorf(format, skew.Abs().Round(time.Second), way, stores.ErrMisconfigured)
}

func (c *Caller) checkSettings(ctx context.Context, checker stores.Checker) (unknown []string, err error) {
	const timeouts = 2 * deadline.FirstConnection // it may connect anew, and ask several things

	patience := max(c.timeout, timeouts*c.timeout) // the product may overflow
	found := make(chan []string, 1)
	err = deadline.Run(ctx, patience, func(ctx context.Context) error {
		unknown, err := checker.Check(ctx)
		found <- unknown
		return err
	})
	select {
	case unknown = <-found:
	default:
	}
	return unknown, err
}

// Exercise takes a new counter through its life: made, changed, read and deleted. A server
// can allow each of these and forbid the next. Skew is the least by which the store's
// clock is ahead of this instance's, and negative if it is behind.
func (c *Caller) Exercise(ctx context.Context, id stores.ID) (skew time.Duration, err error) {
	for _, verb := range []stores.Verb{stores.Charge, stores.Charge, stores.Peek, stores.Reset} {
		ops := []stores.Op{{ID: id, Verb: verb, Limit: stores.FixedWindow(2, time.Minute), Cost: 1}}
		sent := time.Now()
		if err := c.Apply(ctx, ops); err != nil {
			return 0, err
		}
		if verb == stores.Peek {
			storeTime := time.UnixMicro(ops[0].Result.Now)
			ahead := max(time.Until(storeTime), 0)
			behind := max(sent.Sub(storeTime), 0)
			skew = ahead - behind
		}
	}
	return skew, nil
}

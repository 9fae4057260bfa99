package guard

import (
	"context"
	"fmt"
	"time"
)

// Flush waits until the journal has nothing but charges that trail later requests.
// It is an error if changes were dropped or lost since the last Flush.
func (c *Client) Flush(ctx context.Context) error {
	if !c.Shared() {
		return nil
	}
	j := &c.guard.journal
	start := c.guard.view.now()
	for !j.flushed(start) {
		select {
		case <-time.After(gatherFor):
		case <-ctx.Done():
			return fmt.Errorf("throttle: %d changes have yet to reach the store: %w", j.size.Load(), ctx.Err())
		}
	}
	missed := j.unflushed.Swap(0)
	if missed > 0 {
		return fmt.Errorf("throttle: the store may have missed %d changes", missed)
	}
	return nil
}

// flushed reports whether a Flush that began at the given time is done. Under traffic the
// journal may never be empty.
func (j *journal) flushed(start int64) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, b := range j.backlogs {
		if !b.trailing || b.entries[0].first <= start {
			return false
		}
	}
	return true
}

package guard

import (
	"github.com/throttle/throttle/stores"
)

// Down reports whether the node of r's ith op was down when r was last decided.
func (r *Request) Down(i int) bool { return i < len(r.notes) && r.notes[i].down }

// ForgetRefusal lets the next request for the counter reach the store. It is for a
// caller that paces its own attempts.
func (c *Client) ForgetRefusal(id stores.ID) {
	if c.Shared() {
		c.guard.view.refusals.drop(id)
	}
}

// Frees returns the change's counter, and how much it gives back to it.
func (ch Change) Frees() (stores.ID, int64) {
	if ch.kind != refundEntry && ch.kind != releaseEntry {
		return ch.charge.id, 0
	}
	return ch.charge.id, ch.amount
}

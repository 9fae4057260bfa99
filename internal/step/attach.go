package step

import (
	"slices"

	"github.com/throttle/throttle/internal/attached"
	"github.com/throttle/throttle/stores"
)

// Windows attaches a batch's sliding windows to its results, with one allocation at most.
type Windows struct {
	// Counters is how many the batch has.
	Counters int
	windows  []attached.Window
}

// Attach gives op's result the batch's counter with that index, if it is a sliding window.
// The batch must be over, since the result shares the counter's hits.
func (w *Windows) Attach(op *stores.Op, index int, counter *State, now int64) {
	if op.Limit.Algorithm() != stores.AlgorithmSlidingWindow || op.Verb > stores.Refund {
		return
	}
	if w.windows == nil {
		w.windows = make([]attached.Window, w.Counters)
	}
	// A counter that the batch didn't change hasn't caught up, and may be ahead of this clock.
	current := State{At: max(counter.At, now), Hits: counter.Hits}
	current.dropOldHits(current.At - period(op))
	window := &w.windows[index]
	*window = attached.Window{Now: current.At}
	if len(current.Hits) > 0 {
		window.Tag = counter.Tag
		window.Hits = slices.Clip(current.Hits)
	}
	attached.Set(&op.Result, window)
}

// Package attached lets our shared stores send a sliding window's hits along with a
// result, for an instance's view to copy. It is no part of the contract of a store.
package attached

// A Hit is a cost counted at a time, or a Concurrent limit's slot or cell.
type Hit struct {
	At    int64
	Value int64
}

// A Window is a sliding window after a whole batch of calls, so its hits may add up to
// more or less than one result's Used. Results share it, and nobody may write to it.
type Window struct {
	// Now is the time that it describes, on the same clock as its hits.
	Now int64
	Tag uint16
	// Hits are those that still count, oldest first.
	Hits []Hit
}

// Field is embedded in stores.Result. It exports nothing, so it adds nothing to that API.
type Field struct{ window *Window }

func (f *Field) field() *Field { return f }

// A Result is a *stores.Result, which this package can't import.
type Result interface{ field() *Field }

// Get returns the window that came with a result, or nil.
func Get(result Result) *Window { return result.field().window }

// Set attaches a window to a result.
func Set(result Result, window *Window) { result.field().window = window }

// Clear is for a result that is kept or compared. A window holds its whole batch in memory.
func Clear(result Result) { result.field().window = nil }

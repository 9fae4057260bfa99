// Package remote is a shared store in memory, with the faults of one that lies
// across a network. It sleeps, so it belongs in a testing/synctest bubble.
//
// A fault on the [Store] meets every instance, and one on a [Link] only the
// instance that was given that link.
package remote

import (
	"context"
	"sync"
	"testing"

	"github.com/throttle/throttle/internal/memory"
	"github.com/throttle/throttle/internal/wrapped"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

// A Store is a server, with the link that all its calls come through. Limiters that
// are given the same store are in one process, and share what they know of it, so
// give each instance a [NewLink] to it.
type Store struct {
	*Link
	data data
}

// New returns an empty store, which recovers when the test ends.
func New(t testing.TB) *Store {
	s := &Store{}
	s.Link = NewLink(&s.data, 0)
	s.LoseData()
	t.Cleanup(s.Recover)
	return s
}

// LoseData empties the store, as a restart does.
func (s *Store) LoseData() {
	s.data.mu.Lock()
	defer s.data.mu.Unlock()
	s.data.counters = memory.New(memory.DefaultMaxBytes)
	s.data.documents = memstore.New(memstore.Options{})
}

// HideHits makes the store attach no hits to its results, like one that an outsider wrote.
func (s *Store) HideHits() {
	s.data.mu.Lock()
	defer s.data.mu.Unlock()
	s.data.hidesHits = true
}

// Direct returns a way to the data that no fault meets.
func (s *Store) Direct() stores.Store { return &s.data }

// data has only Apply, so a limiter finds its documents as it does those behind a wrapper.
type data struct {
	mu        sync.Mutex
	counters  *memory.Store
	documents *memstore.Store
	hidesHits bool
}

func (d *data) Apply(ctx context.Context, ops []stores.Op) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	wrapped.Report(ctx, d.documents)
	err := d.counters.Apply(ops)
	if err == nil && !d.hidesHits {
		d.counters.AttachWindows(ops)
	}
	return err
}

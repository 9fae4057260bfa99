package memstore

import (
	"context"
	"sync"
	"time"

	"github.com/throttle/throttle/stores"
)

// documents lie outside the cap, since no flood of keys may push a ban out.
type documents struct {
	mu   sync.Mutex
	byID map[stores.ID]stores.Document
}

// ReadDocument implements [stores.DocumentStore].
func (s *Store) ReadDocument(_ context.Context, _ time.Duration, id stores.ID) (stores.Document, error) {
	s.documents.mu.Lock()
	defer s.documents.mu.Unlock()
	return s.documents.byID[id], nil
}

// SwapDocument implements [stores.DocumentStore]. A document lasts as long as the store.
func (s *Store) SwapDocument(
	_ context.Context, _ time.Duration, id stores.ID, old uint64, next stores.Document, _ time.Duration,
) (bool, error) {
	d := &s.documents
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID[id].Version != old {
		return false, nil
	}
	if d.byID == nil {
		d.byID = map[stores.ID]stores.Document{}
	}
	d.byID[id] = next
	return true, nil
}

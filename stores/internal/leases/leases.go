// Package leases keeps the records of a shared store's spilled leases, in the process
// that took them. Only that process renews or ends a lease, so the server needs none.
//
// A record is in the table, or out with one request, or gone. It comes back only if the
// request's outcome is known, since a record that is used twice would free another
// lease's slots. A lease without its record merely holds its slots until they lapse.
package leases

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/stores"
)

var leaseLength = stores.Concurrent(1).Period()

// A Table holds one store's records. It is safe for concurrent use.
type Table struct {
	mu      sync.Mutex
	records map[key]record
	sweeps  rate.Sometimes
}

type key struct {
	counter stores.ID
	tag     int64
}

type record struct {
	lease   step.Lease
	expires time.Time
}

// NewTable returns an empty table.
func NewTable() *Table {
	return &Table{records: map[key]record{}, sweeps: rate.Sometimes{Interval: leaseLength}}
}

// Records are a request's, one for each op. They are nil if no op uses a lease.
type Records []record

// Of returns the record of the op with that index, for package step to read and change.
func (r Records) Of(index int) *step.Lease {
	if r == nil {
		return nil
	}
	return &r[index].lease
}

// Take removes the records of ops from the table. A lease that has none gets an empty one.
func (t *Table) Take(ops []stores.Op) Records {
	var taken Records
	for i := range ops {
		if !step.UsesLease(&ops[i]) {
			continue
		}
		if taken == nil {
			taken = make(Records, len(ops))
		}
		taken[i] = t.take(key{ops[i].ID, ops[i].Tag})
	}
	return taken
}

func (t *Table) take(k key) record {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, found := t.records[k]
	delete(t.records, k)
	if !found || !time.Now().Before(r.expires) {
		return record{}
	}
	return r
}

// PutBack is for a request that succeeded, or that surely changed nothing.
func (t *Table) PutBack(ops []stores.Op, taken Records) {
	for i, r := range taken {
		if r.lease.Share == 0 {
			continue
		}
		if r.lease.Changed {
			r.lease.Changed = false
			r.expires = time.Now().Add(leaseLength)
		}
		t.put(key{ops[i].ID, ops[i].Tag}, r)
	}
}

func (t *Table) put(k key, r record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweeps.Do(t.dropExpired)
	t.records[k] = r
}

// dropExpired makes a new map, since a map never shrinks.
func (t *Table) dropExpired() {
	now := time.Now()
	live := map[key]record{}
	for k, r := range t.records {
		if now.Before(r.expires) {
			live[k] = r
		}
	}
	t.records = live
}

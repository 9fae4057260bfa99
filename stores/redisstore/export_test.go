package redisstore

import (
	"context"
	"time"

	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/internal/queue"
)

const MaxQueued = maxQueued

// Pin makes the script use now instead of the server's clock.
func (s *Store) Pin(now func() time.Time) *Store {
	s.now, s.pinned = now, true
	return s
}

// Skew sets the client's clock apart from the server's.
func (s *Store) Skew(by time.Duration) { s.now = func() time.Time { return time.Now().Add(by) } }

func (s *Store) Key(id stores.ID) string { return s.key(id) }

// Stored returns counters as the server has them.
func (s *Store) Stored(keys ...string) (states []step.State) {
	for _, reply := range s.client.MGet(context.Background(), keys...).Val() {
		value, _ := reply.(string)
		state, _ := decode(value, make([]step.Hit, len(value)/8))
		states = append(states, state)
	}
	return states
}

// Scatter makes the store trust no script with two keys.
func (s *Store) Scatter() { s.scattered.Store(true) }

// Load returns how many trips are out and how many requests wait.
func (s *Store) Load() (trips, queued int) {
	for _, server := range *s.servers.Load() {
		out, waiting := server.queue.Load()
		trips, queued = trips+out, queued+waiting
	}
	return trips, queued
}

// ApplyBatch decides calls in one trip, as if they had waited together.
func (s *Store) ApplyBatch(calls ...[]stores.Op) error {
	batch := make([]*queue.Request, len(calls))
	for i, ops := range calls {
		batch[i] = &queue.Request{Ops: ops, Leases: s.leases.Take(ops)}
	}
	server, err := s.serverFor(ended, time.Minute, calls[0][0].ID)
	if err != nil {
		return err
	}
	carrier := queue.New(queue.Options{MaxTrips: 1, MaxQueued: 1, MaxRequests: 1, Send: func(t *queue.Trip) {
		server.deliver(t, batch)
	}})
	if err := carrier.Do(context.Background(), time.Minute, nil); err != nil {
		return err
	}
	for _, r := range batch {
		s.leases.PutBack(r.Ops, r.Leases)
	}
	return batch[0].Err
}

var WroteNothing = wroteNothing

func (s *Store) Scattered() bool { return s.scattered.Load() }

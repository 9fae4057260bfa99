package faults

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
)

// fleetQuota is what each user of a fleet gets in an hour.
const fleetQuota = 5

// A fleet is two instances that share a store.
type fleet struct {
	t    *testing.T
	both []*instance
}

func newFleet(t *testing.T, open func() stores.Store) *fleet {
	config := perUser(core.SlidingWindow(fleetQuota, time.Hour))
	return &fleet{t: t, both: []*instance{newInstance(t, open(), config), newInstance(t, open(), config)}}
}

// shares spends a user's quota on both instances, and reports whether both then refuse.
func (f *fleet) shares(user string) bool {
	for i := range fleetQuota {
		assert.Equal(f.t, 200, f.both[i%2].get(user).Code)
	}
	return f.both[0].get(user).Code == 429 && f.both[1].get(user).Code == 429
}

// awaitSharing waits until so many users in a row are shared that every node has some.
func (f *fleet) awaitSharing() {
	users := 1
	if sharded, ok := f.both[0].store.(stores.Sharded); ok && sharded.Node(stores.ID{}) != "" {
		users = 20
	}
	eventually(f.t, "sharing resumes", func() bool {
		for range users {
			if !f.shares(rand.Text()) {
				return false
			}
		}
		return true
	})
}

// passing counts the users' requests that pass, at one a user on each instance.
func (f *fleet) passing(users []string) (count int) {
	for _, user := range users {
		for _, in := range f.both {
			if status := in.get(user).Code; status != 429 {
				assert.Equal(f.t, 200, status)
				count++
			}
		}
	}
	return count
}

// keepSending calls send again and again on each instance, until stop is called.
func (f *fleet) keepSending(send func(in *instance, round int)) (stop func()) {
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*patience)
	var running sync.WaitGroup
	for _, in := range f.both {
		running.Go(func() {
			for round := 0; ctx.Err() == nil; round++ {
				send(in, round)
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

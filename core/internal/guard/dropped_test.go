package guard

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/testkit/remote"
)

func TestDroppedClientsLeaveNothingInTheGuard(t *testing.T) {
	store := remote.New(t)
	kept := NewClient(store, Options{Timeout: time.Second})
	for i := range 100 {
		options := Options{Timeout: time.Duration(i+1) * time.Minute}
		NewClient(store, options).With(options)
	}
	runtime.GC()
	health := &kept.guard.health
	assert.Equal(t, []*listener{kept.listener}, health.listeners.Values())
	assert.Equal(t, []*breakers{kept.breakers}, health.breakers.Values())
}

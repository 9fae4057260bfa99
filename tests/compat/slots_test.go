package compat

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/tests/compat/internal/instance"
)

// While the release writes to a counter, all slots stay in the list that it reads.
func shareManySlots(t *testing.T, released, current view) {
	const n = instance.ManySlots
	current.spend(20)
	first := released.spend(700)
	second := current.spend(700)
	released.spend(n - 1420)
	assert.False(t, current.charge(1).Allowed)
	assert.False(t, released.charge(1).Allowed)
	current.giveBack(second)
	assert.Equal(t, 700, released.remaining())
	released.giveBack(first)
	assert.Equal(t, 1400, current.remaining())
}

// The release can't count spilled slots, so it must neither admit nor lose them.
func meetSpilledSlots(t *testing.T, released, current view) {
	const n = instance.ManySlots
	early := released.spend(5) // too few to be noticed
	spilled, rest := current.spend(1000), current.spend(n-1005)
	assert.False(t, released.charge(1).Allowed)

	released.giveBack(early) // which rewrites the counter
	assert.Equal(t, 5, current.remaining())
	assert.False(t, released.charge(6).Allowed)
	assert.False(t, current.charge(6).Allowed)

	current.giveBack(spilled)
	assert.Equal(t, 1005, current.remaining())
	current.spend(1000)
	current.giveBack(rest)
	assert.Equal(t, n-1000, released.remaining(), "since its write, nothing more has spilled")
	released.spend(n - 1000)
	assert.False(t, current.charge(1).Allowed)
}

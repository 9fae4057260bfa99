package compat

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/tests/compat/internal/instance"
)

// shareManySlots holds more slots than any store lists one by one, which is 768.
func shareManySlots(t *testing.T, a, b view) {
	const n = instance.ManySlots
	free := func(want int) {
		t.Helper()
		for _, v := range []view{a, b} {
			assert.Equal(t, want, v.remaining())
			assert.False(t, v.charge(want+1).Allowed)
		}
	}
	few := a.spend(5)
	first := a.spend(800)
	second := b.spend(900)
	third := a.spend(1000)
	fourth := b.spend(n - 2705)
	free(0)

	a.giveBack(first)
	free(800)
	a.giveBack(first) // which must not free the slots of others
	free(800)
	b.giveBack(second)
	free(1700)
	b.giveBack(second)
	free(1700)
	a.giveBack(few)
	free(1705)

	// These are enough to fill the list, so that both versions spill as they race.
	assert.Equal(t, 17, race(t, 15, a.costing(100), b.costing(100)))
	free(5)
	b.giveBack(fourth)
	a.giveBack(third)
	free(n - 1700)
}

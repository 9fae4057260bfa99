package compat

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/tests/compat/internal/instance"
)

// These checks have an instance list its overrides before they rely on another's
// change. That asks the store, so they need not wait for a refresh.

func (v view) override(o instance.Override) {
	v.t.Helper()
	o.Counter = v.counter
	o.Reason = v.t.Name()
	v.call("SetOverride", o, nil)
}

// listed returns the entries that this test has set.
func (v view) listed() (entries []instance.Entry) {
	v.t.Helper()
	v.call("Overrides", v.t.Name(), &entries)
	return entries
}

// onlyEntry checks that both versions list one entry, and list it alike.
func onlyEntry(t *testing.T, a, b view) instance.Entry {
	t.Helper()
	entries := b.listed()
	require.Len(t, entries, 1)
	require.Equal(t, entries, a.listed())
	return entries[0]
}

func seeOverrides(t *testing.T, a, b view) {
	b.spend(3)
	a.override(instance.Override{Limit: "100/day fixed", For: time.Hour})
	entry := onlyEntry(t, a, b)
	assert.Equal(t, "100 per day", entry.Limit)
	assert.Equal(t, instance.Operator, entry.By)
	b.spend(97)
	assert.False(t, b.charge(1).Allowed)

	b.override(instance.Override{Limit: "200/day fixed", For: 2 * time.Hour})
	onlyEntry(t, a, b)
	assert.Equal(t, 100, a.remaining())

	a.call("ClearOverride", a.counter, nil)
	assert.Empty(t, b.listed())
	assert.Zero(t, b.remaining())
}

func seeKeysBans(t *testing.T, a, b view) {
	a.override(instance.Override{Ban: true})
	entry := onlyEntry(t, a, b)
	assert.True(t, entry.Ban)
	assert.Zero(t, entry.Until)
	assert.False(t, b.charge(1).Allowed)

	b.call("ClearOverride", b.counter, nil)
	assert.Empty(t, a.listed())
	a.spend(40)
}

// seeNetworksBans needs a counter whose key is an IPv4 address.
func seeNetworksBans(t *testing.T, a, b view) {
	network := a.counter.Key + "/24"
	a.call("Ban", instance.Ban{Network: network, For: time.Hour, Reason: t.Name()}, nil)
	assert.True(t, onlyEntry(t, a, b).Ban)
	assert.False(t, b.charge(1).Allowed)

	b.call("Unban", network, nil)
	assert.Empty(t, a.listed())
	a.spend(40)
}

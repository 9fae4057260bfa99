package compat

import (
	"fmt"
	"net/rpc"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/tests/compat/internal/instance"
	"github.com/throttle/throttle/stores"
)

func TestRollingDeploy(t *testing.T) {
	program := buildReleased(t)
	// It is about noon there, so no calendar period ends during the test.
	zone := fmt.Sprintf("Etc/GMT%+d", time.Now().UTC().Hour()-12)
	for _, server := range servers {
		t.Run(server.name, func(t *testing.T) {
			addr := server.start(t)
			released, current := startReleased(t, program, server.name, addr, zone), startCurrent(t, server.name, addr, zone)
			for name, check := range map[string]func(t *testing.T, released, current view){
				"shared with the release": shareManySlots, "spilled before the release comes": meetSpilledSlots,
			} {
				t.Run("many slots/"+name, func(t *testing.T) {
					counter := instance.Counter{Rule: "plain", Limit: "many slots", Key: t.Name(), Cost: 1}
					check(t, view{t, released, counter}, view{t, current, counter})
				})
			}
			for name, limit := range instance.Limits(zone) {
				// Each check runs with either version as a, on a key of its own.
				run := func(what, rule string, check func(t *testing.T, a, b view, n int)) {
					for first, pair := range map[string][2]*rpc.Client{"released": {released, current}, "current": {current, released}} {
						t.Run(name+"/"+what+"/"+first+" first", func(t *testing.T) {
							counter := instance.Counter{Rule: rule, Limit: name, Key: t.Name(), Cost: 1}
							check(t, view{t, pair[0], counter}, view{t, pair[1], counter}, int(limit.Capacity()))
						})
					}
				}
				run("race", "plain", admitExactlyTheLimit)
				run("give back", "plain", seeRefundsAndReleases)
				run("reset", "plain", seeResets)
				if limit.Algorithm() != stores.AlgorithmConcurrent {
					run("block", "blocking", seeBlocks)
				}
			}
		})
	}
}

func admitExactlyTheLimit(t *testing.T, a, b view, n int) {
	var calls []*rpc.Call
	for range n * 3 / 4 { // neither can reach the limit alone
		for _, v := range []view{a, b} {
			calls = append(calls, v.client.Go("Instance.Charge", v.counter, &instance.Answer{}, nil))
		}
	}
	admitted := 0
	for _, call := range calls {
		require.NoError(t, (<-call.Done).Error)
		if call.Reply.(*instance.Answer).Allowed {
			admitted++
		}
	}
	assert.Equal(t, n, admitted)
}

func seeRefundsAndReleases(t *testing.T, a, b view, n int) {
	early := a.spend(3)
	late := b.spend(n - 3) // b rewrites the counter in which a must find its charge
	assert.Zero(t, a.remaining())
	a.giveBack(early)
	assert.Equal(t, 3, b.remaining())
	a.spend(2)
	assert.False(t, b.charge(2).Allowed)
	b.giveBack(late)
	assert.Equal(t, n-2, a.remaining())
}

func seeResets(t *testing.T, a, b view, n int) {
	a.spend(n - 1)
	b.reset()
	assert.Equal(t, n, a.remaining())
	a.spend(2)
	assert.Equal(t, n-2, b.remaining())
}

func seeBlocks(t *testing.T, a, b view, n int) {
	b.spend(n - 1)
	require.Equal(t, instance.BlockFor, a.charge(2).RetryAfter)
	// The limit has room for this, so only the block can refuse it.
	assert.InDelta(t, instance.BlockFor, b.charge(1).RetryAfter, float64(time.Hour))
	b.reset()
	assert.Equal(t, n, a.remaining())
	b.spend(n)
}

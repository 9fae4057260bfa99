package guard_test

import (
	"log/slog"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/remote"
)

// A client that comes back to an instance brings hits that this instance never saw. If
// the view dated them too late, it would refuse the client in the next outage.
func TestClientThatMovesBetweenInstancesIsNeverRefused(t *testing.T) {
	for _, percent := range []int{80, 95} {
		var refusedSeeds []uint64
		for seed := range *seeds / 3 {
			synctest.Test(t, func(t *testing.T) {
				if refusedWhileMoving(t, seed, percent) {
					refusedSeeds = append(refusedSeeds, seed)
				}
			})
		}
		assert.Empty(t, refusedSeeds, "%d runs at %d%% of the limit", len(refusedSeeds), percent)
	}
}

func refusedWhileMoving(t *testing.T, seed uint64, percent int) (refused bool) {
	const period = 10 * time.Second
	random := rand.New(rand.NewPCG(seed, 3))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	n := 20 * (1 + random.IntN(6)) // on both sides of where hits begin to merge
	store := remote.New(t)
	var limiters [instances]*core.Limiter
	for i := range limiters {
		limiters[i] = core.MustNew(core.Config{
			Name:   "moving",
			Store:  remote.NewLink(store, upTo(2*time.Millisecond)),
			Rules:  []core.Rule{{Limit: core.SlidingWindow(n, period), Overshoot: 5 * int(seed%2)}},
			Logger: slog.New(slog.DiscardHandler),
		})
	}
	end := period
	for range 3 {
		start := end + upTo(period)
		length := upTo(period)
		time.AfterFunc(start, func() { store.Enter(remote.Refusing, length) })
		end = start + length
	}

	gap := period * 100 / time.Duration(n*percent)
	start := time.Now()
	var limiter *core.Limiter
	var nextMove time.Duration
	for at := time.Duration(0); at < end+period; at += gap {
		time.Sleep(at - time.Since(start))
		if at >= nextMove {
			limiter = limiters[random.IntN(instances)]
			nextMove = at + upTo(period)
		}
		decision, err := limiter.Allow(t.Context(), "key")
		require.NoError(t, err)
		refused = refused || !decision.Allowed
	}
	time.Sleep(period) // for the last probes and replays
	return refused
}

package faults

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/tests/internal/shared"
)

const bucketRate, bucketBurst = 50, 5

type callCounter struct{ atomic.Int64 }

func (c *callCounter) Observe(*core.Limiter) core.Hooks {
	return core.Hooks{StoreCall: func(time.Duration, error) { c.Add(1) }}
}

// shareBucket has three instances, the last 2 ms further away each way, wait for one
// bucket until so many have passed. It returns each one's passes, the most that the
// limit allowed in that time, and the calls to the store.
func shareBucket(t testing.TB, on *shared.Site, passes int64) (shares []int64, allowed float64, calls int64) {
	counted := new(callCounter)
	var limiters []*core.Limiter
	for _, further := range []time.Duration{0, 0, 2 * time.Millisecond} {
		way := on.Elsewhere()
		way.SetLatency(further)
		limiter := core.MustNew(core.Config{
			Name: "api", Store: way.Open(), Outage: core.OutageRefuse, StoreTimeout: patience,
			Observers: []core.Observer{counted},
			Rules:     []core.Rule{{Key: core.Global(), Limit: core.TokenBucket(bucketRate, time.Second, bucketBurst)}},
		})
		_, err := limiter.Counter("").Peek(t.Context()) // connects
		require.NoError(t, err)
		limiters = append(limiters, limiter)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var all sync.WaitGroup
	var total atomic.Int64
	each, start := make([]atomic.Int64, len(limiters)), time.Now()
	for i := range 4 * len(limiters) {
		all.Go(func() {
			for {
				if _, err := limiters[i%3].Wait(ctx); err != nil {
					assert.ErrorIs(t, err, context.Canceled)
					return
				}
				if each[i%3].Add(1); total.Add(1) >= passes {
					cancel()
				}
			}
		})
	}
	all.Wait()
	return []int64{each[0].Load(), each[1].Load(), each[2].Load()}, bucketBurst + bucketRate*time.Since(start).Seconds(), counted.Load()
}

// How near they come, and how evenly, depends on the machine. See the benchmark.
func TestWaitersOnThreeInstancesNeverPassTheLimit(t *testing.T) {
	onEveryStore(t, func(s site) {
		shares, allowed, _ := shareBucket(s.T, s.Site, 80)
		total := shares[0] + shares[1] + shares[2]
		assert.GreaterOrEqual(s, total, int64(80))
		assert.LessOrEqual(s, float64(total), allowed)
	})
}

// BenchmarkSharedBucket keeps its own time, so run it with -benchtime 1x.
func BenchmarkSharedBucket(b *testing.B) {
	for _, kind := range shared.Kinds {
		b.Run(kind.Name, func(b *testing.B) {
			shares, allowed, calls := shareBucket(b, kind.Site(b), 500)
			total := float64(shares[0] + shares[1] + shares[2])
			b.Log("passes:", shares)
			b.ReportMetric(100*total/allowed, "%-of-limit")
			b.ReportMetric(100*3*float64(slices.Min(shares))/total, "%-of-even-share")
			b.ReportMetric(float64(calls)/total, "calls/pass")
		})
	}
}

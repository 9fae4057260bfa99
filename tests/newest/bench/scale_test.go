package bench

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/ginthrottle"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

func heapBytes() float64 {
	runtime.GC()
	runtime.GC() // the first only empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// A keyspace charges numbered keys in a store in memory.
type keyspace struct {
	t     testing.TB
	store *memstore.Store
	ops   [1]stores.Op
}

func newKeyspace(t testing.TB, limit stores.Limit, maxBytes int64) *keyspace {
	return &keyspace{t: t, store: memstore.New(memstore.Options{MaxBytes: maxBytes}), ops: [1]stores.Op{{Limit: limit, Cost: 1}}}
}

func (k *keyspace) charge(key int) {
	binary.LittleEndian.PutUint64(k.ops[0].ID[:], uint64(key))
	if err := k.store.Apply(k.t.Context(), k.ops[:]); err != nil || !k.ops[0].Result.Allowed {
		k.t.Fatalf("key %d was not allowed: %v", key, err)
	}
}

// fill returns the longest that one decision took.
func (k *keyspace) fill(keys int) (longest time.Duration) {
	for key, last := 0, time.Now(); key < keys; key++ {
		k.charge(key)
		now := time.Now()
		longest, last = max(longest, now.Sub(last)), now
	}
	return longest
}

func compareScale(t testing.TB, s scale, r *report) {
	const roomy = 1 << 30
	for _, c := range []struct {
		name  string
		limit stores.Limit
	}{{fixed, core.FixedWindow(60, period)}, {bucket, core.TokenBucket(1, period, 60)}, {sliding, core.SlidingWindow(60, period)}} {
		before := heapBytes()
		k := newKeyspace(t, c.limit, 0)
		k.fill(s.keys)
		each := (heapBytes() - before) / float64(s.keys)
		require.Equal(t, s.keys, k.store.Stats().Keys)
		r.add(row{
			work: fmt.Sprintf("Heap at %s keys", count(s.keys)), contender: c.name, figure: fmt.Sprintf("%.0f B a key", each),
		})
	}

	// Through the middleware, since that is the decision that users pay for.
	small, large := newCrowd(t, s.keys, roomy), newCrowd(t, 10*s.keys, roomy)
	var smallTimes, largeTimes []float64
	for range s.sharedRounds {
		smallTimes, largeTimes = append(smallTimes, small.timeDecisions(s.keys)), append(largeTimes, large.timeDecisions(s.keys))
	}
	growth := row{
		work: fmt.Sprintf("%s keys against %s", count(10*s.keys), count(s.keys)), contender: fixed,
		figure: fmt.Sprintf("%.0f ns against %.0f ns", median(largeTimes), median(smallTimes)),
	}
	growth.compare(median(largeTimes)/median(smallTimes), "the time")
	r.add(growth)

	k := newKeyspace(t, core.FixedWindow(1e9, s.keyLife), roomy)
	r.add(pauseRow(fmt.Sprintf("Growing to %s keys", count(10*s.keys)), k.fill(10*s.keys)))
	if s.waitForSweep {
		var longest time.Duration
		for start := time.Now(); k.store.Stats().Keys > s.keys/2; {
			require.Less(t, time.Since(start), 3*time.Minute, "the keys were never swept")
			longest = max(longest, k.fill(s.keys/10))
		}
		r.add(pauseRow("Sweeping them", longest))
	}
}

func pauseRow(work string, longest time.Duration) row {
	return row{work: work, contender: fixed, figure: fmt.Sprintf("longest decision %.1f ms", longest.Seconds()*1000)}
}

func count(n int) string {
	if n >= 1e6 {
		return fmt.Sprintf("%dM", n/1e6)
	}
	return fmt.Sprint(n)
}

// A crowd is a limiter on Gin that has seen each of many clients.
type crowd struct {
	t       testing.TB
	handler http.Handler
	size    int
	random  *rand.Rand
}

func newCrowd(t testing.TB, size int, maxBytes int64) *crowd {
	store := memstore.New(memstore.Options{MaxBytes: maxBytes})
	limiter := core.MustNew(core.Config{Name: "crowd", Store: store, Rules: []core.Rule{{Limit: core.FixedWindow(1e9, period)}}})
	c := &crowd{t: t, handler: onGin(ginthrottle.Middleware(limiter)), size: size, random: rand.New(rand.NewPCG(1, 2))}
	caller := newCaller()
	for i := range size {
		caller.send(c.handler, peer(i))
	}
	require.Equal(t, size, store.Stats().Keys)
	return c
}

// timeDecisions returns the nanoseconds that the limiter adds for a random client.
func (c *crowd) timeDecisions(requests int) float64 {
	addresses, caller := make([]string, requests), newCaller()
	for i := range addresses {
		addresses[i] = peer(c.random.IntN(c.size))
	}
	pass := func(handler http.Handler) time.Duration {
		start := time.Now()
		for _, address := range addresses {
			if status := caller.send(handler, address); status != http.StatusOK {
				c.t.Fatalf("%s got %d", address, status)
			}
		}
		return time.Since(start)
	}
	runtime.GC()
	return float64(pass(c.handler)-pass(onGin())) / float64(requests)
}

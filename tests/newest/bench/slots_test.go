package bench

import (
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/ginthrottle"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/memstore"
	"github.com/throttle/throttle/stores/pgstore"
	"github.com/throttle/throttle/stores/redisstore"
)

var allSlots = core.Concurrent(stores.MaxConcurrent)

// compareSlots times a request and a renewal on a key that holds nearly all its
// slots, against one that holds none.
func compareSlots(t testing.TB, s scale, r *report) {
	database := pgstore.New(testserver.Postgres(t).DB(), pgstore.Options{})
	require.NoError(t, database.Migrate(t.Context()))
	held, timeout := 9900, time.Duration(0) // a mass release must fit the default timeout
	if s.keys < held {
		held, timeout = s.keys, 5*time.Second
	}
	for _, each := range []struct {
		name  string
		store stores.Store
	}{
		{"Memory", memstore.New(memstore.Options{})},
		{"Redis", redisstore.New(testserver.Redis(t).Client(), redisstore.Options{})},
		{"PostgreSQL", database},
		{"Memcached", memcachestore.New(testserver.Memcached(t).Client(), memcachestore.Options{})},
	} {
		add := func(work string, none, many func()) {
			few, lots := timeInTurns(s, none, many)
			line := row{work: fmt.Sprintf("%s, %s, %d slots held", each.name, work, held), contender: "throttle Concurrent", figure: fmt.Sprintf("%.1f µs", lots)}
			line.compare(lots/few, fmt.Sprintf("the %.1f µs with none held", few))
			r.add(line)
		}
		add("a renewal", renewer(t, each.store, 0), renewer(t, each.store, held))

		limiter := core.MustNew(core.Config{
			Name: "slots", Store: each.store, StoreTimeout: timeout, Logger: slog.New(slog.NewTextHandler(failOnLog{t}, nil)),
			Rules: []core.Rule{{Name: "slots", Limit: allSlots}},
		})
		counter, decisions := limiter.Counter("slots", peer(1)), make([]core.Decision, held)
		inParallel(held, 256, func(i int) {
			var err error
			decisions[i], err = limiter.Charge(t.Context(), counter)
			assert.True(t, err == nil && decisions[i].Allowed, "%s: %v", each.name, err)
		})
		handler, c := onGin(ginthrottle.Middleware(limiter)), newCaller()
		from := func(address string) func() {
			return func() {
				if status := c.send(handler, address); status != http.StatusOK {
					t.Fatal(each.name, "gave", status)
				}
			}
		}
		add("a request", from(peer(0)), from(peer(1)))
		require.Equal(t, fmt.Sprint(stores.MaxConcurrent-held-1), c.header.Get("X-RateLimit-Remaining"))

		start := time.Now()
		inParallel(held, held, func(i int) { decisions[i].Release() })
		require.NoError(t, limiter.Flush(t.Context()))
		r.add(row{work: fmt.Sprintf("%s, %d slots released at once", each.name, held), contender: "throttle Concurrent", figure: fmt.Sprint(time.Since(start).Milliseconds(), " ms")})
		quota, err := counter.Peek(t.Context())
		require.NoError(t, err)
		require.Zero(t, quota.Used, each.name)
	}
}

// renewer returns a function that renews one lease among so many others. It calls
// the store, since a limiter renews only by its own timer.
func renewer(t testing.TB, store stores.Store, others int) func() {
	apply := func(verb stores.Verb, tag int) {
		ops := []stores.Op{{ID: stores.ID{byte(others), byte(others >> 8)}, Verb: verb, Limit: allSlots, Cost: 1, Tag: int64(tag)}}
		if err := store.Apply(t.Context(), ops); err != nil {
			t.Error(err)
		}
	}
	inParallel(others, 256, func(i int) { apply(stores.Charge, i) })
	return func() { apply(stores.Debit, others) }
}

func inParallel(count, workers int, do func(i int)) {
	var wg sync.WaitGroup
	for first := range workers {
		wg.Go(func() {
			for i := first; i < count; i += workers {
				do(i)
			}
		})
	}
	wg.Wait()
}

// timeInTurns returns the median of each function's microseconds in short rounds.
func timeInTurns(s scale, a, b func()) (float64, float64) {
	var times [2][]float64
	for range s.sharedRounds {
		for i, do := range []func(){a, b} {
			calls, start := 0, time.Now()
			for ; calls == 0 || time.Since(start) < s.sharedRound/16; calls += 8 {
				for range 8 {
					do()
				}
			}
			times[i] = append(times[i], time.Since(start).Seconds()*1e6/float64(calls))
		}
	}
	return median(times[0]), median(times[1])
}

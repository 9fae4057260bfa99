package bench

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/ginthrottle"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/pgstore"
	"github.com/throttle/throttle/stores/redisstore"
)

// plenty is a limit that no run reaches, so that every request goes to the store.
const plenty = 100_000_000

// A load is what callers achieved against one contender.
type load struct{ perSecond, p99, serverCPU float64 }

func (l load) String() string {
	text := fmt.Sprintf("%.0f req/s, p99 %.2f ms", l.perSecond, l.p99)
	if l.serverCPU > 0 {
		text += fmt.Sprintf(", Redis CPU %.1f µs", l.serverCPU)
	}
	return text
}

// failOnLog fails the run if a limiter logs, so that a fallback to memory can't pass for speed.
type failOnLog struct{ testing.TB }

func (t failOnLog) Write(line []byte) (int, error) {
	t.Errorf("%s", line)
	return len(line), nil
}

// A limited handler's charges may still be on their way to the store.
type limited struct {
	http.Handler
	limiter *core.Limiter
}

func onStore(t testing.TB, store stores.Store, name string, limits ...core.Limit) http.Handler {
	var rules []core.Rule
	for i, limit := range limits {
		rules = append(rules, core.Rule{Name: strconv.Itoa(i), Limit: limit})
	}
	return underRules(t, store, name, rules...)
}

func underRules(t testing.TB, store stores.Store, name string, rules ...core.Rule) limited {
	limiter := core.MustNew(core.Config{
		Name: name, Store: store, Rules: rules,
		StoreTimeout: 5 * time.Second, Logger: slog.New(slog.NewTextHandler(failOnLog{t}, nil)),
	})
	return limited{onGin(ginthrottle.Middleware(limiter)), limiter}
}

// flush keeps work that is left undone from passing for speed.
func (k contender) flush(t testing.TB) {
	if ours, ok := k.handler.(limited); ok {
		require.NoError(t, ours.limiter.Flush(t.Context()))
	}
}

// drive keeps callers busy with random addresses, and returns each request's milliseconds.
func drive(t testing.TB, k contender, callers int, addresses []string, length time.Duration) (latencies []float64, took time.Duration) {
	each := make([][]float64, callers)
	var wg sync.WaitGroup
	runtime.GC()
	start := time.Now()
	for i := range callers {
		wg.Go(func() {
			c := newCaller()
			for last := time.Now(); len(each[i]) == 0 || last.Sub(start) < length; {
				if status := c.send(k.handler, addresses[rand.IntN(len(addresses))]); status != http.StatusOK {
					assert.Equal(t, http.StatusOK, status, k.name)
					return
				}
				now := time.Now()
				each[i], last = append(each[i], now.Sub(last).Seconds()*1000), now
			}
		})
	}
	wg.Wait()
	k.flush(t)
	took = time.Since(start)
	require.False(t, t.Failed())
	return slices.Concat(each...), took
}

// loads runs the contenders in turn, round after round, and returns their medians.
func loads(t testing.TB, s scale, contenders []contender, callers int, addresses []string, cpu func() float64) map[string]load {
	rates, tails, cpus := map[string][]float64{}, map[string][]float64{}, map[string][]float64{}
	for round := range 1 + s.sharedRounds {
		for _, k := range contenders {
			before := cpu()
			latencies, took := drive(t, k, callers, addresses, s.sharedRound)
			if round == 0 {
				continue // connections and scripts are cold
			}
			cpus[k.name] = append(cpus[k.name], (cpu()-before)*1e6/float64(len(latencies)))
			rates[k.name] = append(rates[k.name], float64(len(latencies))/took.Seconds())
			slices.Sort(latencies)
			tails[k.name] = append(tails[k.name], latencies[len(latencies)*99/100])
		}
	}
	result := map[string]load{}
	for name := range rates {
		result[name] = load{median(rates[name]), median(tails[name]), median(cpus[name])}
	}
	return result
}

func compareOtherStores(t testing.TB, s scale, r *report) {
	database := pgstore.New(testserver.Postgres(t).DB(), pgstore.Options{})
	require.NoError(t, database.Migrate(t.Context()))
	window := core.FixedWindow(plenty, period)
	for _, each := range []struct {
		name  string
		store stores.Store
	}{
		{"Redis Cluster (3 nodes)", redisstore.New(testserver.RedisCluster(t).Client(), redisstore.Options{})},
		{"PostgreSQL", database},
		{"Memcached", memcachestore.New(testserver.Memcached(t).Client(), memcachestore.Options{})},
	} {
		contenders := []contender{{fixed, onStore(t, each.store, "fixed", window)}}
		for _, work := range []struct {
			name             string
			callers, clients int
		}{{"256 callers, many keys", 256, s.clients}, {"256 callers, one key", 256, 1}, {"one caller", 1, s.clients}} {
			result := loads(t, s, contenders, work.callers, peers(work.clients), func() float64 { return 0 })[fixed]
			r.add(row{work: each.name + ", " + work.name, contender: fixed, figure: result.String()})
		}
	}
}

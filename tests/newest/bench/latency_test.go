package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// arrivalsPerSecond is an ordinary load, far below what any contender can take.
const arrivalsPerSecond = 2000

// A latency is how long requests took, in microseconds.
type latency struct{ p50, p99 float64 }

func (l latency) String() string { return fmt.Sprintf("p50 %.1f µs, p99 %.0f µs", l.p50, l.p99) }

// arrive sends requests at random times, whether or not earlier ones have been answered.
func arrive(t testing.TB, k contender, addresses []string, length time.Duration) latency {
	took := make([]float64, 1+int(length.Seconds()*arrivalsPerSecond))
	var wg sync.WaitGroup
	runtime.GC()
	due := time.Now()
	// A server reuses its goroutines, whose stacks have grown.
	next := make(chan int)
	for range 64 {
		wg.Go(func() {
			c := newCaller()
			for i := range next {
				address, start := addresses[rand.IntN(len(addresses))], time.Now()
				status := c.send(k.handler, address)
				took[i] = time.Since(start).Seconds() * 1e6
				assert.Equal(t, http.StatusOK, status, k.name)
			}
		})
	}
	for i := range took {
		due = due.Add(time.Duration(rand.ExpFloat64() * float64(time.Second/arrivalsPerSecond)))
		time.Sleep(time.Until(due))
		next <- i
	}
	close(next)
	wg.Wait()
	k.flush(t)
	require.False(t, t.Failed())
	took = took[len(took)/10:] // the contender was idle during the others' turns
	slices.Sort(took)
	return latency{took[len(took)/2], took[len(took)*99/100]}
}

// latencies runs the contenders in turn, round after round, and returns their medians.
func latencies(t testing.TB, s scale, contenders []contender) map[string]latency {
	addresses := peers(s.clients)
	medians, tails := map[string][]float64{}, map[string][]float64{}
	for round := range 1 + s.sharedRounds {
		for _, k := range contenders {
			if l := arrive(t, k, addresses, s.sharedRound); round > 0 { // in the first, connections are cold
				medians[k.name], tails[k.name] = append(medians[k.name], l.p50), append(tails[k.name], l.p99)
			}
		}
	}
	result := map[string]latency{}
	for name := range medians {
		result[name] = latency{median(medians[name]), median(tails[name])}
	}
	return result
}

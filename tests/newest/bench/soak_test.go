package bench

import (
	"flag"
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/ginthrottle"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores/memstore"
	"github.com/throttle/throttle/stores/redisstore"
)

var soakFor = flag.Duration("soak", 4*time.Minute, "how long BenchmarkSoak runs")

// BenchmarkSoak sends ever new clients through a full store in memory and through
// Redis, and fails unless heap and goroutines stay flat.
func BenchmarkSoak(b *testing.B) {
	const callers, samples, newClientsASecond = 32, 12, 10_000
	rules := []core.Rule{
		{Name: "window", Limit: core.SlidingWindow(2, 10*time.Second)},
		{Name: "slots", Limit: core.Concurrent(4)},
	}
	memory := memstore.New(memstore.Options{MaxBytes: 8 << 20})
	redis := redisstore.New(testserver.Redis(b).Client(), redisstore.Options{})
	handlers := []http.Handler{
		onGin(ginthrottle.Middleware(core.MustNew(core.Config{Name: "soak", Store: memory, Rules: rules}))),
		onGin(ginthrottle.Middleware(core.MustNew(core.Config{Name: "soak", Store: redis, Rules: rules}))),
	}

	var clients, wrong atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range callers {
		wg.Go(func() {
			for c := newCaller(); time.Since(start) < *soakFor; {
				i := clients.Add(1)
				time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / newClientsASecond)))
				for _, handler := range handlers {
					for _, want := range []int{200, 200, 429} {
						if c.send(handler, peer(int(i))) != want {
							wrong.Add(1)
						}
					}
				}
			}
		})
	}

	var heaps []float64
	fmt.Println("\n| Time | Clients | Heap | Goroutines | Evictions |\n|---|---|---|---|---|")
	for i := 1; i < samples; i++ {
		time.Sleep(time.Until(start.Add(*soakFor * time.Duration(i) / samples)))
		heaps = append(heaps, heapBytes())
		fmt.Printf("| %v | %d | %.1f MB | %d | %d |\n",
			time.Since(start).Round(time.Second), clients.Load(), heaps[i-1]/1e6, runtime.NumGoroutine(), memory.Stats().Evictions)
		assert.Less(b, runtime.NumGoroutine(), callers+32)
	}
	wg.Wait()
	assert.Zero(b, wrong.Load(), "requests with the wrong status")
	assert.LessOrEqual(b, median(heaps[2*samples/3:]), 1.1*median(heaps[:samples/3]), "the heap still grows")
}

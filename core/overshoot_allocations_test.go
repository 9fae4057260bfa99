//go:build !race

package core_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/plain"
	"github.com/throttle/throttle/internal/testkit/remote"
)

func TestAChargeThatMergesAllocatesNoMoreThanOneInMemory(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		allocations := func(a *app) float64 {
			handler, w, request := plain.Middleware(a.Limiter)(a.handler), httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
			return testing.AllocsPerRun(200, func() {
				clear(w.Header())
				handler.ServeHTTP(w, request)
			})
		}
		config := core.Config{Rules: []core.Rule{{Limit: core.SlidingWindow(10_000, time.Minute), Overshoot: 1000}}}
		assert.LessOrEqual(t, allocations(warm(r, config)), allocations(newApp(config)))
	})
}

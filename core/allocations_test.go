//go:build !race

package core_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/plain"
	"github.com/throttle/throttle/internal/testkit/remote"
)

func TestAllocationsOfAChargeThatMergesAreNoMoreThanInMemory(t *testing.T) {
	withTrips(t, func(t *testing.T, r *remote.Store) {
		allocations := func(a *app) float64 {
			handler := plain.Middleware(a.Limiter)(a.handler)
			w := httptest.NewRecorder()
			request := httptest.NewRequest(http.MethodGet, "/", nil)
			return testing.AllocsPerRun(200, func() {
				clear(w.Header())
				handler.ServeHTTP(w, request)
			})
		}
		config := core.Config{Rules: []core.Rule{{Limit: core.SlidingWindow(10_000, time.Minute), Overshoot: 1000}}}
		assert.LessOrEqual(t, allocations(warm(r, config)), allocations(newApp(config)))
	})
}

func TestAllocationsAreNoMoreWithAsManyOverridesAsALimiterHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(core.Config{Rules: []core.Rule{{Key: core.Header("X-User"), Limit: perHour(1e9)}}, Headers: core.HeadersNone})
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader("body"))
		r.Header.Set("X-User", "ann")
		allocations := func() float64 { return testing.AllocsPerRun(200, func() { a.Admit(w, core.NewRequest(r, nil, nil)) }) }
		without := allocations()

		a.override(t, "ann", core.Override{Limit: perHour(2e9), For: time.Hour})
		for i := range core.MaxOverrides - 1 {
			require.NoError(t, a.Ban(t.Context(), nthAddress(i), time.Minute, ""))
		}
		assert.LessOrEqual(t, allocations(), without)
		for i := range core.MaxOverrides {
			require.Equal(t, i < core.MaxOverrides-1, a.bans(nthAddress(i)))
		}

		err := a.Ban(t.Context(), "11.0.0.0", 0, "")
		assert.ErrorIs(t, err, core.ErrTooManyOverrides)
		assert.ErrorContains(t, err, "10000")
		assert.NoError(t, a.Ban(t.Context(), nthAddress(0), time.Minute, "replaced"))
		assert.NoError(t, a.Unban(t.Context(), nthAddress(0)))
		assert.NoError(t, a.Ban(t.Context(), "11.0.0.0", 0, ""), "a clearing makes room")
		time.Sleep(time.Minute)
		assert.NoError(t, a.Ban(t.Context(), "11.0.0.1", 0, ""), "and so does an end")
		assert.Len(t, a.listed(t), 3)
	})
}

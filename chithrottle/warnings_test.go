package chithrottle_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
)

func TestChisRealIPDoesNotRemoveTheLimit(t *testing.T) {
	var log strings.Builder
	limiter := core.MustNew(core.Config{
		Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Rules:  []core.Rule{{Limit: core.SlidingWindow(3, time.Hour)}},
		Skip: func(r core.Request) bool {
			assert.Zero(t, r.ClientIP())
			assert.Zero(t, core.NewRequest(r.HTTP(), nil, nil).ClientIP())
			return false
		},
	})
	limited := chithrottle.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server := httptest.NewServer(middleware.RealIP(limited)) //nolint:staticcheck // applications still use it
	defer server.Close()

	headers := []string{"True-Client-IP", "X-Real-IP", "X-Forwarded-For"}
	addresses := []string{"203.0.113.%d", "2001:db8:%d::1"}
	statuses := map[int]int{}
	for i := range 12 {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		r.Header.Set(headers[i%3], fmt.Sprintf(addresses[i%2], i))
		response, err := server.Client().Do(r)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		statuses[response.StatusCode]++
	}
	server.Close() // so that nothing writes to the log
	assert.Equal(t, map[int]int{200: 3, 429: 9}, statuses)
	assert.Equal(t, 1, strings.Count(log.String(), "RealIP"))
}

func TestSkipThatCannotSeeTheRouteIsLogged(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	for lines, next := range []http.Handler{mux, http.HandlerFunc(mux.ServeHTTP)} {
		var log strings.Builder
		limiter := core.MustNew(core.Config{
			Logger: slog.New(slog.NewTextHandler(&log, nil)),
			Rules:  []core.Rule{{Limit: core.FixedWindow(1, time.Hour)}},
			Skip:   func(r core.Request) bool { return r.Route() == "/healthz" },
		})
		app := chithrottle.Middleware(limiter)(next)
		for _, path := range []string{"/unknown", "/healthz", "/healthz"} {
			app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
		}
		assert.Equal(t, lines, strings.Count(log.String(), "can't see the route"))
	}
}

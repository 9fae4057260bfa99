package core_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/plain"
	"github.com/throttle/throttle/internal/testkit/remote"
	"github.com/throttle/throttle/stores"
)

// An app is one instance: a limiter before a handler, with its log.
type app struct {
	*core.Limiter
	handler http.HandlerFunc

	mu  sync.Mutex
	log strings.Builder
}

func newApp(config core.Config) *app {
	a := &app{handler: func(http.ResponseWriter, *http.Request) {}}
	config.Name, config.Logger = "test", slog.New(slog.NewTextHandler(a, nil))
	a.Limiter = core.MustNew(config)
	return a
}

func (a *app) Write(line []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.Write(line)
}

func (a *app) logged(text string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return strings.Count(a.log.String(), text)
}

func (a *app) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	plain.Middleware(a.Limiter)(a.handler).ServeHTTP(w, r)
	return w
}

func (a *app) get(query string) *httptest.ResponseRecorder {
	return a.serve(httptest.NewRequest(http.MethodGet, "/?"+query, nil))
}

// admitted sends the query so many times, and counts the 200s.
func (a *app) admitted(query string, times int) (count int) {
	for range times {
		if a.get(query).Code == http.StatusOK {
			count++
		}
	}
	return count
}

func byUser(limit core.Limit) []core.Rule {
	return []core.Rule{{Key: core.Query("user"), Limit: limit}}
}

// newInstance returns an app with a link of its own to store.
func newInstance(store stores.Store, config core.Config) *app {
	config.Store = remote.NewLink(store, 0)
	return newApp(config)
}

func (a *app) charge(t *testing.T, counters ...core.Counter) core.Decision {
	t.Helper()
	decision, err := a.Charge(t.Context(), counters...)
	require.NoError(t, err)
	return decision
}

// left asks the store what the user has left under the only rule.
func (a *app) left(t *testing.T, user string) int {
	t.Helper()
	quota, err := a.Counter("", user).Peek(t.Context())
	require.NoError(t, err)
	return quota.Remaining
}

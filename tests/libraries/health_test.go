package libraries

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
)

type deadStore struct{}

func (deadStore) Apply(context.Context, []stores.Op) error { return errors.New("connection refused") }

func statusOf(app http.Handler, method, target string) int {
	w := httptest.NewRecorder()
	app.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w.Code
}

func TestHealthRecipeLeavesOutOnlyTheProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app, _ := healthRecipe(t.Context(), nil, http.NewServeMux())
		for range 600 {
			require.Equal(t, 200, statusOf(app, http.MethodGet, "/healthz"))
			require.Equal(t, 404, statusOf(app, http.MethodGet, "/notes"))
		}
		assert.Equal(t, 200, statusOf(app, http.MethodGet, "/healthz"))
		assert.Equal(t, 200, statusOf(app, http.MethodHead, "/healthz"))
		assert.Equal(t, 429, statusOf(app, http.MethodPost, "/healthz"))
		for _, target := range []string{"/notes", "/healthz/../notes", "/notes/..%2Fhealthz"} {
			assert.Equal(t, 429, statusOf(app, http.MethodGet, target), target)
		}
	})
}

func TestHealthRecipeNeedsExemptAgainstABan(t *testing.T) {
	app, limiter := healthRecipe(t.Context(), nil, http.NewServeMux())
	require.NoError(t, limiter.Ban(t.Context(), "192.0.2.0/24", 0, ""))
	assert.Equal(t, 429, statusOf(app, http.MethodGet, "/healthz"))
	require.NoError(t, limiter.Update(core.Config{Rules: limiter.Rules(), Exempt: []string{"192.0.2.1"}}))
	assert.Equal(t, 200, statusOf(app, http.MethodGet, "/healthz"))
}

func TestHealthRecipeAnswersWhileTheStoreIsDown(t *testing.T) {
	app, limiter := healthRecipe(t.Context(), deadStore{}, http.NewServeMux())
	assert.Equal(t, 200, statusOf(app, http.MethodGet, "/healthz"))
	require.NoError(t, limiter.Update(core.Config{Rules: limiter.Rules(), Outage: core.OutageRefuse}))
	assert.Equal(t, 503, statusOf(app, http.MethodGet, "/notes"))
	assert.Equal(t, 200, statusOf(app, http.MethodGet, "/healthz"))
}

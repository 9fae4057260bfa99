package libraries

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

var loginSpellings = []string{"/auth//login", "/auth/%6Cogin", "/x/..%2Fauth%2Flogin", "/auth/login"}

// A proxyApp is the recipe in front of a service, which has quota headers of its own.
type proxyApp struct {
	gateway *httptest.Server
	limiter *core.Limiter
	// reached has the targets of the requests that the service got.
	reached chan string
}

func startProxyRecipe(t *testing.T) *proxyApp {
	a := &proxyApp{reached: make(chan string, 100)}
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.reached <- r.RequestURI
		w.Header().Set("X-RateLimit-Limit", "12345")
		if r.URL.Query().Has("slow") {
			<-r.Context().Done()
		}
		if r.URL.Query().Has("broken") {
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(service.Close)
	upstream, err := url.Parse(service.URL)
	require.NoError(t, err)
	app, limiter := proxyRecipe(nil, upstream)
	a.limiter = limiter
	a.gateway = httptest.NewServer(app)
	t.Cleanup(a.gateway.Close)
	return a
}

func (a *proxyApp) send(ctx context.Context, method, target string) (status int, header http.Header, err error) {
	r, err := http.NewRequestWithContext(ctx, method, a.gateway.URL+target, nil)
	if err != nil {
		return 0, nil, err
	}
	response, err := a.gateway.Client().Do(r)
	if err != nil {
		return 0, nil, err
	}
	return response.StatusCode, response.Header, response.Body.Close()
}

func (a *proxyApp) post(t *testing.T, targets ...string) (all []int) {
	for _, target := range targets {
		status, _, err := a.send(t.Context(), http.MethodPost, target)
		require.NoError(t, err)
		all = append(all, status)
	}
	return all
}

func TestProxyRecipeLimitsARouteWithoutARouter(t *testing.T) {
	app := startProxyRecipe(t)
	assert.Equal(t, []int{200, 200, 200, 200}, app.post(t, loginSpellings...))
	require.Len(t, app.reached, len(loginSpellings))
	for _, spelling := range loginSpellings {
		assert.Equal(t, spelling, <-app.reached, "the path arrives as it was sent")
	}
	assert.Equal(t, []int{200, 429, 200}, app.post(t, "/auth/login", "/auth/login", "/auth/logout"))

	status, header, err := app.send(t.Context(), http.MethodGet, "/auth/login")
	require.NoError(t, err)
	assert.Equal(t, 200, status)
	assert.Equal(t, []string{"600"}, header.Values("X-RateLimit-Limit"))
}

func TestProxyRecipeGivesAllSpellingsOneLimit(t *testing.T) {
	app := startProxyRecipe(t)
	rules := app.limiter.Rules()
	rules[1].Limit = core.SlidingWindow(2, time.Hour)
	require.NoError(t, app.limiter.Update(core.Config{Rules: rules}))
	assert.Equal(t, []int{200, 200, 429, 429}, app.post(t, loginSpellings...))
	assert.Equal(t, []int{429, 429, 429, 429}, app.post(t, loginSpellings...))
	assert.Len(t, app.reached, 2)
}

func TestProxyRecipeChargesAHangUpAndABrokenService(t *testing.T) {
	app := startProxyRecipe(t)
	ctx, hangUp := context.WithCancel(t.Context())
	go func() {
		<-app.reached
		hangUp()
	}()
	_, _, err := app.send(ctx, http.MethodPost, "/auth/login?slow")
	require.ErrorIs(t, err, context.Canceled)

	broken := slices.Repeat([]string{"/auth/login?broken"}, 5)
	assert.Equal(t, []int{502, 502, 502, 502, 429}, app.post(t, broken...))
}

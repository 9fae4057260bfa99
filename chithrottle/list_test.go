package chithrottle_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/adaptertest"
)

func chiSite(limiter *core.Limiter) (http.Handler, []core.Endpoint) {
	r := chi.NewRouter()
	r.Use(chithrottle.Middleware(limiter))
	r.Post("/login", nothing)
	for _, path := range []string{"/", "/items/{id}", "/files/*", "/reportsmith"} {
		r.Get(path, nothing)
	}
	r.Route("/reports", func(r chi.Router) {
		r.Get("/", nothing)
		r.Get("/{id:[0-9]{1,9}}/pdf", nothing)
	})
	return r, chithrottle.Routes(r)
}

func newMux(limit wrapper) *chithrottle.ServeMux {
	mux := new(chithrottle.ServeMux)
	for _, pattern := range []string{
		"GET /{$}", "POST /login", "GET /items/{id}", "GET /files/", "GET /reports", "GET /reports/{id}/pdf", "GET /reportsmith",
	} {
		mux.HandleFunc(pattern, limit(http.HandlerFunc(nothing)).ServeHTTP)
	}
	return mux
}

func muxSite(limiter *core.Limiter) (http.Handler, []core.Endpoint) {
	mux := newMux(passOn)
	return chithrottle.Middleware(limiter)(mux), mux.Routes()
}

func handlerSite(limiter *core.Limiter) (http.Handler, []core.Endpoint) {
	mux := newMux(chithrottle.Middleware(limiter))
	return mux, mux.Routes()
}

func TestRoutes(t *testing.T) {
	for name, site := range map[string]adaptertest.Site{"Chi": chiSite, "around a ServeMux": muxSite, "in a ServeMux": handlerSite} {
		t.Run(name, func(t *testing.T) { adaptertest.Routes(t, site, name != "in a ServeMux") })
	}
}

func TestRoutesOfAHiddenRouter(t *testing.T) {
	adaptertest.Blind(t, func(limiter *core.Limiter) http.Handler {
		mux := http.NewServeMux()
		mux.HandleFunc("/notes", nothing)
		return chithrottle.Middleware(limiter)(http.AllowQuerySemicolons(mux))
	})
}

func TestARouterUnderACatchAllIsLimited(t *testing.T) {
	inMux := func(h http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("/", h)
		return mux
	}
	inChi := func(h http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Handle("/*", h)
		return r
	}
	for name, c := range map[string]struct {
		outer  wrapper
		around bool
	}{
		"around a wrapped router in a ServeMux": {inMux, true},
		"in a router under Chi's catch-all":     {inChi, false},
		"in a router in a ServeMux":             {inMux, false},
	} {
		limit, r := chithrottle.Middleware(closedLogin()), chi.NewRouter()
		app := http.Handler(r)
		if c.around {
			app = limit(http.AllowQuerySemicolons(r))
		} else {
			r.Use(limit)
		}
		r.Get("/login", nothing)
		r.Get("/notes", nothing)
		assert.Equal(t, http.StatusTooManyRequests, adaptertest.Get(c.outer(app), "/login").Code, name)
		assert.Equal(t, http.StatusOK, adaptertest.Get(c.outer(app), "/notes").Code, name)
	}
}

func closedLogin() *core.Limiter {
	return core.MustNew(core.Config{Rules: []core.Rule{{Routes: []string{"/login"}, Limit: core.FixedWindow(0, time.Hour)}}})
}

func TestAPathChangerBetweenTwoLimiters(t *testing.T) {
	other := chithrottle.Middleware(core.PerIP(1000, time.Hour))
	for target, change := range map[string]wrapper{"/login/": middleware.StripSlashes, "/login.json": middleware.URLFormat} {
		for _, rival := range []string{"/*", "/{page}", "/{page}/"} {
			r := chi.NewRouter()
			r.Use(chithrottle.Middleware(closedLogin()), change, other)
			r.HandleFunc("/login", nothing)
			r.HandleFunc(rival, nothing)
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				status := adaptertest.Send(r, method, target).Code
				assert.Equal(t, http.StatusTooManyRequests, status, "%s %s beside %s", method, target, rival)
			}
		}
	}
}

func TestNoParameterStandsForACatchAllsPrefix(t *testing.T) {
	r := chi.NewRouter()
	r.Use(chithrottle.Middleware(core.MustNew(core.Config{Rules: []core.Rule{
		{Routes: []string{"/{owner}/{repo}"}, Limit: core.FixedWindow(0, time.Hour)},
	}})))
	for _, pattern := range []string{"/{owner}/{repo}", "/static/*", "/users/{id}"} {
		r.Get(pattern, nothing)
	}
	for target, status := range map[string]int{
		"/static/app.js": 200, "/users/100%25": 200, "/ann/notes": 429, "/static/..%2Fann/notes": 429,
	} {
		assert.Equal(t, status, adaptertest.Get(r, target).Code, target)
	}
}

func TestRoutesListsMounts(t *testing.T) {
	r, api, inner := chi.NewRouter(), chi.NewRouter(), chi.NewRouter()
	inner.Put("/items", nothing)
	api.Mount("/", inner)
	r.Mount("/api", api)
	assert.Equal(t, []core.Endpoint{{Method: "PUT", Path: "/api/items"}}, chithrottle.Routes(r))
	r.Mount("/hidden", http.AllowQuerySemicolons(inner))
	assert.Contains(t, chithrottle.Routes(r), core.Endpoint{Path: "/hidden/*"})
}

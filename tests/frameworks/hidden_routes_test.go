package frameworks_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	echo4 "github.com/labstack/echo/v4"
	middleware4 "github.com/labstack/echo/v4/middleware"
	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/echothrottle/echo5"
	"github.com/throttle/throttle/ginthrottle"
	"github.com/throttle/throttle/internal/testkit/adaptertest"
)

// gateways each send all of /api on to service, in a way that hides its routes from the router.
func gateways(service *url.URL) map[string]func(*core.Limiter) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(service)
	return map[string]func(*core.Limiter) http.Handler{
		"no router": func(l *core.Limiter) http.Handler { return chithrottle.Middleware(l)(proxy) },
		"a mux in a mux": func(l *core.Limiter) http.Handler {
			inner, outer := http.NewServeMux(), http.NewServeMux()
			inner.Handle("/api/users/", proxy)
			inner.Handle("/", proxy)
			outer.Handle("/api/", inner)
			return chithrottle.Middleware(l)(outer)
		},
		"Chi's catch-all": func(l *core.Limiter) http.Handler {
			r := chi.NewRouter()
			r.Use(chithrottle.Middleware(l))
			r.Handle("/api/*", proxy)
			return r
		},
		"Chi's SupressNotFound": func(l *core.Limiter) http.Handler {
			r := chi.NewRouter()
			r.Use(chimiddleware.SupressNotFound(r), chithrottle.Middleware(l))
			r.Handle("/api/users/{id}/reset", proxy)
			r.Handle("/api/*", proxy)
			return r
		},
		"Gin's NoRoute": func(l *core.Limiter) http.Handler {
			r := gin.New()
			r.Use(ginthrottle.Middleware(l))
			r.NoRoute(func(c *gin.Context) { c.Status(http.StatusOK) })
			return r
		},
		"Gin's catch-all": func(l *core.Limiter) http.Handler {
			r := gin.New()
			r.Any("/api/*rest", ginthrottle.Middleware(l), func(*gin.Context) {})
			return r
		},
		"an Echo v4 group that proxies": func(l *core.Limiter) http.Handler {
			e := echo4.New()
			e.Use(echothrottle.Middleware(l))
			targets := []*middleware4.ProxyTarget{{URL: service}}
			e.Group("/api").Use(middleware4.Proxy(middleware4.NewRoundRobinBalancer(targets)))
			return e
		},
		"an Echo v5 group that proxies": func(l *core.Limiter) http.Handler {
			e := echo.NewWithConfig(echo.Config{Logger: slog.New(slog.DiscardHandler)})
			e.Use(echo5.Middleware(l))
			targets := []*middleware.ProxyTarget{{URL: service}}
			e.Group("/api").Use(middleware.Proxy(middleware.NewRoundRobinBalancer(targets)))
			return e
		},
	}
}

func TestARuleLimitsARouteThatTheRouterCannotSee(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	service, err := url.Parse(server.URL)
	require.NoError(t, err)
	for name, build := range gateways(service) {
		t.Run(name, func(t *testing.T) {
			app := build(core.MustNew(core.Config{Rules: []core.Rule{
				{
					Name: "reset", Routes: []string{"POST /api/users/{id}/reset"}, Key: core.Param("id"),
					Limit: core.FixedWindow(2, time.Hour),
				},
				{Name: "login", Routes: []string{"/api/login"}, Limit: core.FixedWindow(0, time.Hour)},
			}}))
			for _, step := range []struct {
				method, target string
				status         int
			}{
				{"POST", "/api/users/7/reset", 200},
				{"POST", "/api/USERS/%37/reset.json", 200},
				{"POST", "/api/users/7/reset", 429},
				{"POST", "/api/x/..%2Fusers%2F7%2Freset", 429},
				{"POST", "/api/users/8/reset", 200},
				{"POST", "/api/users/7/profile", 200},
				{"GET", "/api/login", 429},
				{"GET", "/api/login.css", 200},
			} {
				assert.Equal(t, step.status, adaptertest.Send(app, step.method, step.target).Code, step)
			}
		})
	}
}

package ginthrottle_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/ginthrottle"
	"github.com/throttle/throttle/internal/testkit/adaptertest"
)

func site(limiter *core.Limiter) (http.Handler, []core.Endpoint) {
	r, handle := gin.New(), func(*gin.Context) {}
	r.HandleMethodNotAllowed = true
	r.Use(ginthrottle.Middleware(limiter))
	r.POST("/login", handle)
	for _, path := range []string{"/", "/items/:id", "/files/*path", "/reportsmith"} {
		r.GET(path, handle)
	}
	reports := r.Group("/reports", handle)
	reports.GET("", handle)
	reports.GET("/:id/pdf", handle)
	return r, ginthrottle.Routes(r)
}

func TestRuleRoutes(t *testing.T) { adaptertest.Routes(t, site, true) }

func TestAnEscapedColonIsNoParameter(t *testing.T) {
	for _, c := range []struct{ route, pattern, target string }{
		{`/v1/:org/jobs\:stop`, "/v1/{org}/jobs:stop", "/v1/acme/jobs:stop"},
		{`/jobs\:stop`, `/jobs\:stop`, "/jobs:stop"},
		{`/:id/a\:id/v:n`, "/{id}/a:id/v{n}", "/7/a:id/v2"},
	} {
		limiter := core.MustNew(core.Config{Rules: []core.Rule{{Routes: []string{c.pattern}, Limit: core.FixedWindow(0, time.Hour)}}})
		r := gin.New()
		r.Use(ginthrottle.Middleware(limiter))
		r.GET(c.route, func(*gin.Context) {})
		require.NoError(t, limiter.CheckRoutes(ginthrottle.Routes(r)))
		require.Error(t, r.Run("no port"), "only Run removes the escapes in Gin 1.11")
		assert.Equal(t, http.StatusTooManyRequests, adaptertest.Get(r, c.target).Code, c.route)
	}
}

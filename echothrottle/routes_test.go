package echothrottle_test

import (
	"net/http"
	"testing"

	"github.com/labstack/echo/v4"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/internal/testkit/adaptertest"
)

func site(limiter *core.Limiter) (http.Handler, []core.Endpoint) {
	e, handle := echo.New(), func(echo.Context) error { return nil }
	e.Use(echothrottle.Middleware(limiter))
	e.POST("/login", handle)
	for _, path := range []string{"/", "/items/:id", "/files/*", "/reportsmith"} {
		e.GET(path, handle)
	}
	reports := e.Group("/reports", func(next echo.HandlerFunc) echo.HandlerFunc { return next })
	reports.GET("", handle)
	reports.GET("/:id/pdf", handle)
	return e, echothrottle.Routes(e)
}

func TestRoutes(t *testing.T) { adaptertest.Routes(t, site, true) }

func TestRoutesInPre(t *testing.T) {
	adaptertest.Blind(t, func(limiter *core.Limiter) http.Handler {
		e := echo.New()
		e.Pre(echothrottle.Middleware(limiter))
		e.GET("/notes", func(echo.Context) error { return nil })
		return e
	})
}

// Package frameworks builds the conformance suite's application on each framework.
//
// Its tests are those that need another framework, client or program than the package
// under test imports. Beside that package, they would add to every application's go.sum.
package frameworks

import (
	"io"
	"log/slog"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	echo4 "github.com/labstack/echo/v4"
	"github.com/labstack/echo/v5"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/conformance"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/echothrottle/echo5"
	"github.com/throttle/throttle/ginthrottle"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// All has a builder for each adapter, by its name.
var All = map[string]func(conformance.App) http.Handler{
	"gin":        buildGin,
	"echo4":      buildEcho4,
	"echo5":      buildEcho5,
	"chi":        buildChi,
	"mux":        aroundMux,
	"muxhandler": aroundHandlers,
}

func buildGin(app conformance.App) http.Handler {
	handle := func(c *gin.Context) {
		if err := app.Handle(c.Writer, c.Request); err != nil {
			_ = c.Error(err)
		}
	}
	r := gin.New()
	r.Use(func(c *gin.Context) {
		c.Set("user", app.User(c.Request))
		c.Next()
		if err := c.Errors.Last(); err != nil {
			app.WriteError(c.Writer, err)
		}
	}, ginthrottle.Middleware(app.Global))
	r.Any("/notes", handle)
	r.Any("/items/:id", handle)
	r.Group("/group", ginthrottle.Middleware(app.Group)).Any("/items/:id", handle)
	r.Any("/route/:id", ginthrottle.Middleware(app.Route), handle)
	return r
}

func buildEcho4(app conformance.App) http.Handler {
	handle := func(c echo4.Context) error { return app.Handle(c.Response(), c.Request()) }
	e := echo4.New()
	e.Logger.SetOutput(io.Discard)
	e.HTTPErrorHandler = func(err error, c echo4.Context) { app.WriteError(c.Response(), err) }
	e.Use(func(next echo4.HandlerFunc) echo4.HandlerFunc {
		return func(c echo4.Context) error {
			c.Set("user", app.User(c.Request()))
			return next(c)
		}
	}, echothrottle.Middleware(app.Global))
	e.Any("/notes", handle)
	e.Any("/items/:id", handle)
	e.Group("/group", echothrottle.Middleware(app.Group)).Any("/items/:id", handle)
	e.Any("/route/:id", handle, echothrottle.Middleware(app.Route))
	return e
}

func buildEcho5(app conformance.App) http.Handler {
	handle := func(c *echo.Context) error { return app.Handle(c.Response(), c.Request()) }
	e := echo.NewWithConfig(echo.Config{
		Logger:           slog.New(slog.DiscardHandler),
		HTTPErrorHandler: func(c *echo.Context, err error) { app.WriteError(c.Response(), err) },
	})
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			c.Set("user", app.User(c.Request()))
			return next(c)
		}
	}, echo5.Middleware(app.Global))
	e.Any("/notes", handle)
	e.Any("/items/:id", handle)
	e.Group("/group", echo5.Middleware(app.Group)).Any("/items/:id", handle)
	e.Any("/route/:id", handle, echo5.Middleware(app.Route))
	return e
}

func plainHandler(app conformance.App) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := app.Handle(w, r); err != nil {
			app.WriteError(w, err)
		}
	})
}

func buildChi(app conformance.App) http.Handler {
	r, handle := chi.NewRouter(), plainHandler(app)
	r.Use(chithrottle.Middleware(app.Global))
	r.Handle("/notes", handle)
	r.Handle("/items/{id}", handle)
	r.Route("/group", func(r chi.Router) {
		r.Use(chithrottle.Middleware(app.Group))
		r.Handle("/items/{id}", handle)
	})
	r.With(chithrottle.Middleware(app.Route)).Handle("/route/{id}", handle)
	return r
}

func aroundMux(app conformance.App) http.Handler {
	mux, group, handle := http.NewServeMux(), http.NewServeMux(), plainHandler(app)
	group.Handle("/group/items/{id}", handle)
	mux.Handle("/notes", handle)
	mux.Handle("/items/{id}", handle)
	mux.Handle("/group/items/{id}", chithrottle.Middleware(app.Group)(group))
	mux.Handle("/route/{id}", chithrottle.Middleware(app.Route)(handle))
	return chithrottle.Middleware(app.Global)(mux)
}

func aroundHandlers(app conformance.App) http.Handler {
	global := chithrottle.Middleware(app.Global)
	handle := plainHandler(app)
	mux := http.NewServeMux()
	mux.Handle("/", global(http.NotFoundHandler()))
	mux.Handle("/notes", global(handle))
	mux.Handle("/items/{id}", global(handle))
	mux.Handle("/group/items/{id}", global(chithrottle.Middleware(app.Group)(handle)))
	mux.Handle("/route/{id}", global(chithrottle.Middleware(app.Route)(handle)))
	return mux
}

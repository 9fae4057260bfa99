// This program serves three routes on Echo, each group with its own limit.
//
//	go run ./examples/echo [-addr 127.0.0.1:8080] [-redis 127.0.0.1:6379]
package main

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/examples/internal/demo"
)

func main() {
	options := demo.Flags()
	store := options.Store() // nil keeps the counts in memory
	limit := func(name string, n int, per time.Duration) echo.MiddlewareFunc {
		return echothrottle.Middleware(core.MustNew(core.Config{
			Name:  name,
			Store: store,
			Rules: []core.Rule{{Key: core.IP(), Limit: core.SlidingWindow(n, per)}},
		}))
	}

	e := echo.New()

	api := e.Group("/api", limit("api", 100, time.Minute))
	api.GET("/notes", func(c echo.Context) error { return c.JSON(http.StatusOK, []string{"first note", "second note"}) })

	login := e.Group("/login", limit("login", 5, 5*time.Minute))
	login.POST("", func(c echo.Context) error { return c.String(http.StatusOK, "login attempt counted\n") })

	upload := e.Group("/upload", limit("upload", 10, time.Minute))
	upload.POST("", func(c echo.Context) error {
		size, err := io.Copy(io.Discard, c.Request().Body)
		if err != nil {
			return c.String(http.StatusBadRequest, "the upload broke off\n")
		}
		return c.String(http.StatusOK, fmt.Sprintf("received %d bytes\n", size))
	})

	options.Serve(e, demo.PrintCurl)
}

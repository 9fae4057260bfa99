// This program serves three routes on Gin, each group with its own limit.
//
//	go run ./examples/gin [-addr 127.0.0.1:8080] [-redis 127.0.0.1:6379]
package main

import (
	"io"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/examples/internal/demo"
	"github.com/throttle/throttle/ginthrottle"
)

func main() {
	options := demo.Flags()
	store := options.Store() // nil keeps the counts in memory
	limit := func(name string, n int, per time.Duration) gin.HandlerFunc {
		return ginthrottle.Middleware(core.MustNew(core.Config{
			Name:  name,
			Store: store,
			Rules: []core.Rule{{Key: core.IP(), Limit: core.SlidingWindow(n, per)}},
		}))
	}

	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(gin.Recovery())

	api := r.Group("/api", limit("api", 100, time.Minute))
	api.GET("/notes", func(c *gin.Context) { c.JSON(http.StatusOK, []string{"first note", "second note"}) })

	login := r.Group("/login", limit("login", 5, 5*time.Minute))
	login.POST("", func(c *gin.Context) { c.String(http.StatusOK, "login attempt counted\n") })

	upload := r.Group("/upload", limit("upload", 10, time.Minute))
	upload.POST("", func(c *gin.Context) {
		size, err := io.Copy(io.Discard, c.Request.Body)
		if err != nil {
			c.String(http.StatusBadRequest, "the upload broke off\n")
			return
		}
		c.String(http.StatusOK, "received %d bytes\n", size)
	})

	options.Serve(r, demo.PrintCurl)
}

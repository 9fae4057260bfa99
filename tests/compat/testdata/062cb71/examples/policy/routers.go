package main

import (
	"fmt"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/ginthrottle"
)

// routers serve the same routes, each in its own spelling, and list them.
var routers = map[string]func(*core.Limiter) (http.Handler, []core.Endpoint){
	"chi": func(limiter *core.Limiter) (http.Handler, []core.Endpoint) {
		r := chi.NewRouter()
		r.Use(chithrottle.Middleware(limiter))
		r.Post("/login", answer)
		r.Get("/items/{id}", answer)
		r.Get("/reports/{year}/pdf", answer)
		return r, chithrottle.Routes(r)
	},
	"gin": func(limiter *core.Limiter) (http.Handler, []core.Endpoint) {
		gin.SetMode(gin.ReleaseMode)
		r := gin.New()
		r.Use(ginthrottle.Middleware(limiter))
		r.POST("/login", gin.WrapF(answer))
		r.GET("/items/:id", gin.WrapF(answer))
		r.GET("/reports/:year/pdf", gin.WrapF(answer))
		return r, ginthrottle.Routes(r)
	},
	"echo": func(limiter *core.Limiter) (http.Handler, []core.Endpoint) {
		e, handler := echo.New(), echo.WrapHandler(http.HandlerFunc(answer))
		e.Use(echothrottle.Middleware(limiter))
		e.POST("/login", handler)
		e.GET("/items/:id", handler)
		e.GET("/reports/:year/pdf", handler)
		return e, echothrottle.Routes(e)
	},
}

func answer(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "within the limits") }

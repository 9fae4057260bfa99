package frameworks_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	echo4 "github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/admin"
)

// mounted returns each router with the page on it in three ways.
func mounted(page http.Handler) map[string]http.Handler {
	mux := http.NewServeMux()
	chiRouter := chi.NewRouter()
	ginRouter := gin.New()
	e4 := echo4.New()
	e5 := echo5.New()
	stripped := http.StripPrefix("/stripped", page)
	mux.Handle("/one/route", page)
	mux.Handle("/tree/", page)
	mux.Handle("/stripped/", stripped)
	mux.Handle("/stripped", stripped)
	chiRouter.Handle("/one/route", page)
	chiRouter.Mount("/tree", page)
	chiRouter.Mount("/stripped", stripped)
	ginRouter.Group("/one").Any("/route", gin.WrapH(page))
	ginRouter.Any("/tree/*rest", gin.WrapH(page))
	ginRouter.Any("/stripped", gin.WrapH(stripped))
	ginRouter.Any("/stripped/", gin.WrapH(stripped))
	e4.Group("/one").Any("/route", echo4.WrapHandler(page))
	e4.Any("/tree/*", echo4.WrapHandler(page))
	e4.Any("/stripped*", echo4.WrapHandler(stripped))
	e5.Group("/one").Any("/route", echo5.WrapHandler(page))
	e5.Any("/tree/*", echo5.WrapHandler(page))
	e5.Any("/stripped*", echo5.WrapHandler(stripped))
	return map[string]http.Handler{"ServeMux": mux, "Chi": chiRouter, "Gin": ginRouter, "Echo v4": e4, "Echo v5": e5}
}

func TestAdminPageMountsAnywhereOnEveryRouter(t *testing.T) {
	page := admin.MustNew(admin.Config{
		Authorize: func(*http.Request) (string, bool) { return "on-call", true },
		Logger:    slog.New(slog.DiscardHandler),
	})
	limiter := core.MustNew(core.Config{
		Name:      "api",
		Rules:     []core.Rule{{Limit: core.FixedWindow(1, time.Hour)}},
		Observers: []core.Observer{page},
	})
	passes := func() bool {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		_, ok := limiter.Admit(httptest.NewRecorder(), core.NewRequest(r, nil, nil))
		return ok
	}
	require.True(t, passes())

	for name, router := range mounted(page) {
		for _, path := range []string{"/one/route", "/tree/", "/stripped", "/stripped/"} {
			t.Run(name+path, func(t *testing.T) {
				assert.Contains(t, send(router, http.MethodGet, path, "").Body.String(), "<h1>Rate limits</h1>")

				var state struct{ Limiters []struct{} }
				require.NoError(t, json.NewDecoder(send(router, http.MethodGet, path+"?api=state", "").Body).Decode(&state))
				assert.Len(t, state.Limiters, 1)

				require.False(t, passes())
				reset := send(router, http.MethodPost, path+"?api=reset", `{"limiter":"api","key":["192.0.2.1"]}`)
				require.Equal(t, http.StatusOK, reset.Code)
				assert.True(t, passes())
			})
		}
	}
}

// send makes a request from 192.0.2.1 with a JSON body.
func send(app http.Handler, method, target, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	app.ServeHTTP(w, r)
	return w
}

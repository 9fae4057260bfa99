package frameworks_test

import (
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	echo4 "github.com/labstack/echo/v4"
	middleware4 "github.com/labstack/echo/v4/middleware"
	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"
	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/echothrottle/echo5"
	"github.com/throttle/throttle/internal/testkit/messages"
)

func gzippedForm(form string) func(*http.Request) {
	var packed strings.Builder
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, form) // a Builder can't fail
	_ = w.Close()
	return func(r *http.Request) {
		r.Body = io.NopCloser(strings.NewReader(packed.String()))
		r.ContentLength = int64(packed.Len())
		r.Header.Set("Content-Type", messages.FormType)
		r.Header.Set("Content-Encoding", "gzip")
	}
}

func TestEchosBodyMiddlewareMayRunFirst(t *testing.T) {
	config := core.Config{Rules: []core.Rule{{Key: core.Field("username"), Limit: core.SlidingWindow(1, time.Hour)}}}
	v4, v5 := echo4.New(), echo.New()
	v4.POST("/", func(c echo4.Context) error { return c.String(http.StatusOK, c.FormValue("username")) },
		middleware4.BodyLimit("100B"), middleware4.Decompress(), echothrottle.Middleware(core.MustNew(config)))
	v5.POST("/", func(c *echo.Context) error { return c.String(http.StatusOK, c.FormValue("username")) },
		middleware.BodyLimit(100), middleware.Decompress(), echo5.Middleware(core.MustNew(config)))

	for name, app := range map[string]http.Handler{"echo4": v4, "echo5": v5} {
		send := func(change func(*http.Request)) *httptest.ResponseRecorder {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
			change(r)
			app.ServeHTTP(w, r)
			return w
		}
		login := gzippedForm("username=admin")
		assert.Equal(t, "admin", send(login).Body.String(), name)
		assert.Equal(t, http.StatusTooManyRequests, send(login).Code, name)
		assert.Equal(t, http.StatusRequestEntityTooLarge, send(func(r *http.Request) {
			r.ContentLength, r.Body = -1, io.NopCloser(strings.NewReader(strings.Repeat("x", 200)))
		}).Code, name)
	}
}

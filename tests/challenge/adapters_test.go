package challenge_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	echov4 "github.com/labstack/echo/v4"
	echov5 "github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/ident/phone"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/echothrottle/echo5"
	"github.com/throttle/throttle/ginthrottle"
)

const welcome = "welcome"

var greet = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, welcome) })

func onServeMux(limiter *core.Limiter) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /", chithrottle.Middleware(limiter)(greet))
	return mux
}

func onEveryAdapter(t *testing.T, test func(t *testing.T, mount func(core.Config) http.Handler)) {
	gin.SetMode(gin.TestMode)
	for name, mount := range map[string]func(*core.Limiter) http.Handler{
		"ServeMux": onServeMux,
		"Chi": func(limiter *core.Limiter) http.Handler {
			r := chi.NewRouter()
			r.With(chithrottle.Middleware(limiter)).Post("/", greet)
			return r
		},
		"Gin": func(limiter *core.Limiter) http.Handler {
			r := gin.New()
			r.POST("/", ginthrottle.Middleware(limiter), gin.WrapH(greet))
			return r
		},
		"Echo 4": func(limiter *core.Limiter) http.Handler {
			e := echov4.New()
			e.POST("/", echov4.WrapHandler(greet), echothrottle.Middleware(limiter))
			return e
		},
		"Echo 5": func(limiter *core.Limiter) http.Handler {
			e := echov5.New()
			e.POST("/", echov5.WrapHandler(greet), echo5.Middleware(limiter))
			return e
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, func(config core.Config) http.Handler { return mount(core.MustNew(config)) })
			})
		})
	}
}

func TestStepUpOnEveryAdapter(t *testing.T) {
	onEveryAdapter(t, func(t *testing.T, mount func(core.Config) http.Handler) {
		config := loginConfig(nil, newIssuer(nil))
		login := mount(config)
		testStepUp(t, login, login)

		config.Name = "reset"
		reset := mount(config)
		require.Zero(t, attempt(t, reset, stranger, "user=demo"))
		time.Sleep(time.Minute)
		solved := func() string { return "user=demo" + answering(attempt(t, login, owner, "user=demo"), "kq7-strasse") }
		assert.NotZero(t, attempt(t, reset, owner, solved()), "another action")

		late := solved()
		time.Sleep(challenge.Lifetime)
		assert.NotZero(t, attempt(t, login, owner, late), "after 120 seconds")
		assert.Zero(t, attempt(t, login, owner, solved()))
	})
}

func TestANumberIsOneSubjectOnEveryAdapter(t *testing.T) {
	onEveryAdapter(t, func(t *testing.T, mount func(core.Config) http.Handler) {
		site := mount(core.Config{Name: "send-code", Rules: []core.Rule{
			{Key: phone.Number(core.Field("phone"), "CN"), Limit: core.SlidingWindow(1, time.Minute), Challenge: newIssuer(nil)},
		}})
		to := func(number string) string { return "phone=" + url.QueryEscape(number) }
		require.Zero(t, attempt(t, site, owner, to("+8613800138000")))
		for _, spelling := range []string{"08613800138000", "8613800138000", "008613800138000", "138-0013-8000"} {
			problem := attempt(t, site, owner, to(spelling))
			require.Equal(t, "challenge_required", problem.Code, spelling)
			assert.Zero(t, attempt(t, site, owner, to("+8613800138000")+answering(problem, "kq7-strasse")), spelling)
		}
		assert.Zero(t, attempt(t, site, owner, to("+1 202 555 0100")))

		w := httptest.NewRecorder()
		site.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/?"+to("abc"), nil))
		assert.Equal(t, http.StatusBadRequest, w.Code)
	})
}

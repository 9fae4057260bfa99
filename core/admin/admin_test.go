package admin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
)

const resetAddress = `{"limiter":"api","key":["192.0.2.1"]}`

func TestWrongConfigNamesItsField(t *testing.T) {
	_, err := New(Config{})
	assert.ErrorContains(t, err, "Config.Authorize")
	_, err = New(Config{Authorize: anyone, TrustedOrigins: []string{"ops.example.com"}})
	assert.ErrorContains(t, err, "Config.TrustedOrigins[0]")
	assert.Panics(t, func() { MustNew(Config{}) })
}

func TestStrangersGetNothing(t *testing.T) {
	nobody := func(*http.Request) (string, bool) { return "", false }
	for status, handler := range map[int]*Handler{
		http.StatusInternalServerError: {},
		http.StatusForbidden:           MustNew(Config{Authorize: nobody}),
		http.StatusUnauthorized:        MustNew(Config{Authorize: nobody, WWWAuthenticate: "Basic"}),
	} {
		for _, r := range []*http.Request{
			httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRequest(http.MethodGet, "/?api=state", nil),
			newPost("/?api=lookup", resetAddress), newPost("/?api=reset", resetAddress),
		} {
			w := serve(handler, r)
			assert.Equal(t, status, w.Code)
			assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
			assert.Equal(t, status == http.StatusUnauthorized, w.Header().Get("WWW-Authenticate") == "Basic")
		}
	}
}

func TestOnlyAWellFormedPostFromThePageResets(t *testing.T) {
	d := newDesk(t, hourly(core.IP(), 1))
	d.send(1, nil)
	with := func(name, value string) *http.Request {
		r := newPost("/?api=reset", resetAddress)
		r.Header.Set(name, value)
		return r
	}
	reset := func(body string) *http.Request { return newPost("/?api=reset", body) }
	for name, c := range map[string]struct {
		r      *http.Request
		status int
	}{
		"another site":      {with("Sec-Fetch-Site", "cross-site"), http.StatusForbidden},
		"a sibling site":    {with("Sec-Fetch-Site", "same-site"), http.StatusForbidden},
		"another origin":    {with("Origin", "https://other.example"), http.StatusForbidden},
		"a form":            {with("Content-Type", "text/plain"), http.StatusUnsupportedMediaType},
		"a GET":             {httptest.NewRequest(http.MethodGet, "/?api=reset", strings.NewReader(resetAddress)), http.StatusMethodNotAllowed},
		"an unknown call":   {newPost("/?api=erase", resetAddress), http.StatusNotFound},
		"broken JSON":       {reset(resetAddress + "}"), http.StatusBadRequest},
		"a huge body":       {reset(resetAddress + strings.Repeat(" ", mostBodyBytes)), http.StatusRequestEntityTooLarge},
		"no key":            {reset(`{"limiter":"api"}`), http.StatusBadRequest},
		"no address":        {reset(`{"limiter":"api","key":["words"]}`), http.StatusBadRequest},
		"key and print":     {reset(`{"limiter":"api","key":["192.0.2.1"],"fingerprint":"00"}`), http.StatusBadRequest},
		"an unknown print":  {reset(`{"limiter":"api","fingerprint":"000000000000"}`), http.StatusNotFound},
		"an unknown rule":   {reset(`{"limiter":"api","rule":"other","key":["192.0.2.1"]}`), http.StatusNotFound},
		"an unknown action": {reset(`{"limiter":"other","key":["192.0.2.1"]}`), http.StatusNotFound},
	} {
		assert.Equal(t, c.status, serve(d, c.r).Code, name)
		assert.False(t, d.send(1, nil), name)
	}
	assert.Empty(t, d.log.String())

	trusting := MustNew(Config{Authorize: anyone, TrustedOrigins: []string{"http://ops.example"}})
	assert.Equal(t, http.StatusNotFound, serve(trusting, with("Origin", "http://ops.example")).Code, "past the guard, it finds no limiter")
}

func TestEveryAnswerIsLockedDown(t *testing.T) {
	d := newDesk(t, hourly(core.IP(), 1))
	for _, target := range []string{"/", "/?api=state", "/?api=unknown"} {
		w := httptest.NewRecorder()
		w.Header().Set("Access-Control-Allow-Origin", "*")
		d.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
		assert.Empty(t, w.Header().Get("Access-Control-Allow-Origin"))
		assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
		assert.Equal(t, "DENY", w.Header().Get("X-Frame-Options"))
		assert.Regexp(t, `^default-src 'none'; .*script-src 'sha256-[^ ]+'; .*frame-ancestors 'none'`, w.Header().Get("Content-Security-Policy"))
	}
}

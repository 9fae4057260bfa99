package challenge_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/tests/internal/shared"
)

// A standIn plays a provider on loopback. No test calls a real one.
type standIn struct {
	url   string
	mu    sync.Mutex
	calls []url.Values
}

func newStandIn(t *testing.T, status int, reply string) *standIn {
	s := &standIn{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls = append(s.calls, r.PostForm)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, reply)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *standIn) options(provider challenge.Provider) challenge.HostedOptions {
	return challenge.HostedOptions{
		Provider: provider, SiteKey: "public", SecretKey: "private\n", Hostnames: []string{"Example.com", "bücher.example"},
		URL: s.url, Timeout: time.Minute, Logger: quiet,
	}
}

func TestVerdicts(t *testing.T) {
	const turnstile, hCaptcha, reCAPTCHA = challenge.Turnstile, challenge.HCaptcha, challenge.ReCAPTCHA
	for _, c := range []struct {
		provider challenge.Provider
		status   int
		reply    string
		want     bool
		err      string
	}{
		{turnstile, 200, `{"success":true,"hostname":"example.com","action":"login","error-codes":[],"cdata":""}`, true, ""},
		{turnstile, 200, `{"success":true,"hostname":"XN--BCHER-KVA.example.","action":"login"}`, true, ""},
		{turnstile, 200, `{"success":true,"hostname":"example.com","action":"newsletter"}`, false, `action "login"`},
		{turnstile, 200, `{"success":true,"hostname":"example.com","action":""}`, false, `action "login"`},
		{turnstile, 200, `{"success":true,"hostname":"example.com.example.net","action":"login"}`, false, "Hostnames"},
		{turnstile, 200, `{"success":true,"hostname":"","action":"login"}`, false, "Hostnames"},
		{turnstile, 200, `{"success":true,"hostname":"not-provided","action":"login"}`, false, "Hostnames"},
		{turnstile, 200, `{"success":false,"error-codes":["timeout-or-duplicate"]}`, false, ""},
		{turnstile, 400, `{"success":false,"error-codes":["invalid-input-response"]}`, false, ""},
		{turnstile, 400, `{"success":false,"error-codes":["invalid-input-secret"]}`, false, "invalid-input-secret"},
		{hCaptcha, 200, `{"success":true,"hostname":"example.com","score":0.1}`, true, ""},
		{hCaptcha, 200, `{"success":true,"hostname":"not-provided"}`, true, ""},
		{hCaptcha, 200, `{"success":false}`, false, ""},
		{hCaptcha, 200, `{"success":false,"error-codes":["sitekey-secret-mismatch"]}`, false, "sitekey-secret-mismatch"},
		{reCAPTCHA, 200, `{"success":true,"hostname":"example.com"}`, true, ""},
		{reCAPTCHA, 200, `{"success":true,"hostname":"example.com","action":"login","score":0.5}`, true, ""},
		{reCAPTCHA, 200, `{"success":true,"hostname":"example.com","action":"login","score":0.3}`, false, ""},
		{reCAPTCHA, 200, `{"success":true,"hostname":"example.com","action":"login","score":0}`, false, ""},
		{reCAPTCHA, 200, `{"success":true,"score":0.9,"error-codes":["Over free quota."]}`, false, "quota"},
		{reCAPTCHA, 200, `{"success":"true"}`, false, "unreadable"},
		{reCAPTCHA, 200, `{}`, false, "no verdict"},
		{reCAPTCHA, 200, strings.Repeat(" ", 1<<17) + `{"success":true}`, false, "unreadable"},
		{reCAPTCHA, 502, `<html>`, false, "status 502"},
		{reCAPTCHA, 500, `{"success":true}`, false, "status 500"},
		{reCAPTCHA, 307, `{"success":true}`, false, "status 307"},
	} {
		provider := newStandIn(t, c.status, c.reply)
		passed, err := challenge.MustNewHosted(provider.options(c.provider)).Check(t.Context(), usual, "token")
		name := strings.TrimSpace(c.reply)
		assert.Equal(t, c.want, passed, name)
		assert.Len(t, provider.calls, 1, name)
		if c.err == "" {
			assert.NoError(t, err, name)
		} else if assert.ErrorContains(t, err, c.err, name) {
			assert.NotContains(t, err.Error(), "private")
		}
	}
}

func TestEachProvidersFieldAndCall(t *testing.T) {
	for name, field := range map[challenge.Provider]string{
		challenge.Turnstile: "cf-turnstile-response", challenge.HCaptcha: "h-captcha-response", challenge.ReCAPTCHA: "g-recaptcha-response",
	} {
		provider := newStandIn(t, http.StatusOK, `{"success":true}`)
		hosted := challenge.MustNewHosted(provider.options(name))
		verify := func(body string) bool {
			r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			passed, err := hosted.Verify(r, usual)
			require.NoError(t, err)
			return passed
		}
		assert.False(t, verify("username=demo"))
		assert.False(t, verify(field+"="+strings.Repeat("x", 20_000)))
		assert.True(t, verify(field+"=a%26secret%3Db"))

		want := url.Values{"secret": {"private"}, "response": {"a&secret=b"}, "remoteip": {"203.0.113.9"}}
		if name == challenge.HCaptcha {
			want.Set("sitekey", "public")
		}
		assert.Equal(t, []url.Values{want}, provider.calls)
	}
}

func TestTheIssuedActionSuitsEveryWidgetAndIsTheOneChecked(t *testing.T) {
	provider := newStandIn(t, http.StatusOK, `{"success":true,"action":"one_time_code"}`)
	hosted, scope := challenge.MustNewHosted(provider.options(challenge.Turnstile)), usual
	scope.Action = "one-time-code"
	issued, err := hosted.Issue(t.Context(), scope)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"provider": "turnstile", "site_key": "public", "action": "one_time_code"}, issued)
	passed, err := hosted.Check(t.Context(), scope, "token")
	require.NoError(t, err)
	assert.True(t, passed)
}

func TestAHostedTokenIsTriedOnceAcrossInstances(t *testing.T) {
	site, provider := shared.Redis.Site(t), newStandIn(t, http.StatusOK, `{"success":true}`)
	var instances [2]*challenge.Hosted
	for i := range instances {
		options := provider.options(challenge.Turnstile)
		options.Store, options.StoreTimeout = site.Open(), time.Minute
		instances[i] = challenge.MustNewHosted(options)
	}
	assert.Equal(t, 1, race(func(i int) bool {
		passed, err := instances[i%2].Check(t.Context(), from(fmt.Sprintf("203.0.113.%d", i)), "token")
		assert.NoError(t, err)
		return passed
	}))
	assert.Len(t, provider.calls, 1)
}

func TestAnOutageDoesNotReviveAHostedToken(t *testing.T) {
	t.Parallel()
	site, provider := shared.Redis.Site(t), newStandIn(t, http.StatusOK, `{"success":true}`)
	instance := func() *challenge.Hosted {
		options := provider.options(challenge.Turnstile)
		options.Store, options.StoreTimeout = site.Open(), time.Minute
		return challenge.MustNewHosted(options)
	}
	first, second := instance(), instance()
	passed, err := first.Check(t.Context(), usual, "token")
	require.NoError(t, err)
	require.True(t, passed)

	site.Refuse()
	passed, err = second.Check(t.Context(), usual, "token")
	assert.False(t, passed)
	assert.Error(t, err)
	assert.Len(t, provider.calls, 1)
}

func TestCallsToTheProviderAreBounded(t *testing.T) {
	provider := newStandIn(t, http.StatusOK, `{"success":false}`)
	hosted := challenge.MustNewHosted(provider.options(challenge.Turnstile))
	for i := range 50 {
		passed, err := hosted.Check(t.Context(), usual, fmt.Sprint(i))
		assert.False(t, passed)
		assert.Equal(t, i >= 10, err != nil, "attempt %d: %v", i, err)
	}
	_, err := hosted.Check(t.Context(), from("203.0.113.10"), "a neighbour's")
	assert.NoError(t, err)
	assert.Len(t, provider.calls, 11)
}

func TestASilentProviderIsNoPass(t *testing.T) {
	silent := httptest.NewUnstartedServer(nil) // listens, and never accepts
	defer silent.Close()
	options := (&standIn{url: "http://" + silent.Listener.Addr().String()}).options(challenge.Turnstile)
	options.Timeout = 20 * time.Millisecond
	passed, err := challenge.MustNewHosted(options).Check(t.Context(), usual, "token")
	assert.False(t, passed)
	assert.ErrorContains(t, err, "Timeout")
}

func TestWrongHostedOptionsAreNamed(t *testing.T) {
	for name, spoil := range map[string]func(*challenge.HostedOptions){
		"Provider":     func(o *challenge.HostedOptions) { o.Provider = "" },
		"SiteKey":      func(o *challenge.HostedOptions) { o.SiteKey = "" },
		"SecretKey":    func(o *challenge.HostedOptions) { o.SecretKey = " " },
		"Hostnames":    func(o *challenge.HostedOptions) { o.Hostnames = nil },
		"Hostnames[0]": func(o *challenge.HostedOptions) { o.Hostnames[0] = "https://example.com" },
		"Hostnames[1]": func(o *challenge.HostedOptions) { o.Hostnames[1] = "*.example.com" },
		"MinScore":     func(o *challenge.HostedOptions) { o.MinScore = 50 },
		"Timeout":      func(o *challenge.HostedOptions) { o.Timeout = 5 },
		"URL":          func(o *challenge.HostedOptions) { o.URL = "http://example.com/siteverify" },
		"Budget.Total": func(o *challenge.HostedOptions) { o.Budget.Total = 1 },
		"StoreTimeout": func(o *challenge.HostedOptions) { o.StoreTimeout = 1 },
	} {
		options := (&standIn{url: "http://127.0.0.1"}).options(challenge.Turnstile)
		spoil(&options)
		_, err := challenge.NewHosted(options)
		assert.ErrorContains(t, err, "challenge: HostedOptions."+name+": ")
	}
}

func TestTurnstilesTestTokenNeedsItsTestSecret(t *testing.T) {
	const dummy, passes = "XXXX.DUMMY.TOKEN.XXXX", "1x0000000000000000000000000000000AA"
	const yes, no = `{"success":true,"hostname":"localhost","action":"test"}`, `{"success":false,"error-codes":["invalid-input-response"]}`
	for _, c := range []struct {
		provider             challenge.Provider
		secret, token, reply string
		want, warns          bool
	}{
		{challenge.Turnstile, passes, dummy, yes, true, true},
		{challenge.Turnstile, passes, "another", yes, false, true},
		{challenge.Turnstile, "2x0000000000000000000000000000000AA", dummy, no, false, true},
		{challenge.Turnstile, "private", dummy, yes, false, false},
		{challenge.HCaptcha, passes, dummy, yes, false, false},
	} {
		var log strings.Builder
		options := newStandIn(t, http.StatusOK, c.reply).options(c.provider)
		options.SecretKey, options.Logger = c.secret, slog.New(slog.NewTextHandler(&log, nil))
		hosted := challenge.MustNewHosted(options)
		assert.Equal(t, c.warns, strings.Contains(log.String(), "test key"), "%+v", c)
		for range 3 {
			passed, _ := hosted.Check(t.Context(), usual, c.token)
			assert.Equal(t, c.want, passed, "%+v", c)
		}
	}
}

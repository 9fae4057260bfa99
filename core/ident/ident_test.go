package ident_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/internal/testkit/plain"
)

const (
	jsonType = "application/json"
	formType = "application/x-www-form-urlencoded"
)

type attempt struct{ method, query, contentType, body string }

func form(name string) attempt {
	return attempt{http.MethodPost, "", formType, "username=" + url.QueryEscape(name)}
}

func jsonBody(body string) attempt { return attempt{http.MethodPost, "", jsonType, body} }

// serve starts a server that admits one request for each key and echoes its body.
func serve(t *testing.T, wrap func(core.Key) core.Key) func(attempt) (status int, body string) {
	limiter := core.MustNew(core.Config{Rules: []core.Rule{
		{Key: wrap(core.Field("username")), Limit: core.SlidingWindow(1, time.Hour)},
	}})
	server := httptest.NewServer(plain.Middleware(limiter)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(w, r.Body)
		assert.NoError(t, err)
	})))
	t.Cleanup(server.Close)

	return func(a attempt) (int, string) {
		r, err := http.NewRequestWithContext(t.Context(), a.method, server.URL+"?"+a.query, strings.NewReader(a.body))
		require.NoError(t, err)
		r.Header.Set("Content-Type", a.contentType)
		response, err := server.Client().Do(r)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(body)
	}
}

func TestOneAccountIsOneKey(t *testing.T) {
	attempts := []attempt{
		form(" Admin "), form("ＡＤＭＩＮ"), form("ádmin"),
		jsonBody(`{"username":"admin","password":"one"}`),
		jsonBody(`{"username":"admin","password":"two"}`),
		{http.MethodGet, "username=admin", "", ""},
		{http.MethodPost, "", "multipart/form-data; boundary=B", "--B\r\nContent-Disposition: form-data; name=username\r\n\r\nadmin\r\n--B--\r\n"},
	}
	for _, a := range attempts {
		send := serve(t, ident.Username)
		status, echoed := send(a)
		assert.Equal(t, http.StatusOK, status, "%q", a)
		assert.Equal(t, a.body, echoed)
		status, _ = send(form("admin"))
		assert.Equal(t, http.StatusTooManyRequests, status, "%q", a)
	}
}

// A handler that binds an account number to an integer reads all of these as 42.
func TestOneAccountNumberIsOneKey(t *testing.T) {
	send := serve(t, ident.Username)
	status, _ := send(jsonBody(`{"username":42}`))
	require.Equal(t, http.StatusOK, status)
	for _, number := range []string{"042", "+42", strings.Repeat("0", 200) + "42"} {
		status, _ = send(form(number))
		assert.Equal(t, http.StatusTooManyRequests, status, number)
	}
}

func TestAccountsAreApart(t *testing.T) {
	send := serve(t, ident.Username)
	for _, name := range []string{"张伟", "José", "Иван", "田中さくら", "li张", "O'Brien"} {
		status, _ := send(form(name))
		assert.Equal(t, http.StatusOK, status, name)
	}
}

func TestEmailKeys(t *testing.T) {
	statuses := func(wrap func(core.Key) core.Key) (all []int) {
		send := serve(t, wrap)
		for _, email := range []string{" A@Example.com ", "a@example.com", "a+1@example.com", "a"} {
			status, _ := send(form(email))
			all = append(all, status)
		}
		return all
	}
	assert.Equal(t, []int{200, 429, 200, 200}, statuses(ident.Email))
	assert.Equal(t, []int{200, 429, 429, 400}, statuses(ident.EmailWithoutTag))
}

func TestTextThatMayBeAPasswordIsNotShown(t *testing.T) {
	limiter := core.MustNew(core.Config{Rules: []core.Rule{
		{Key: core.Join(core.IP(), ident.Email(core.Field("email"))), Limit: core.SlidingWindow(1, time.Hour)},
	}})
	assert.Equal(t, "192.0.2.1, mara@example.net", limiter.Counter("", "192.0.2.1", "Mara@example.net").String())
	counter := limiter.Counter("", "192.0.2.1", "Hunter2")
	assert.Equal(t, "192.0.2.1, #"+counter.Fingerprint(), counter.String())
}

func TestProblemsNameTheCause(t *testing.T) {
	send := serve(t, ident.Username)
	for _, c := range []struct {
		attempt attempt
		status  int
		cause   string
	}{
		{form("admin\x00"), 400, "control character"},
		{form("\u0430dmin"), 400, "look-alike scripts"},
		{jsonBody(`{"username":"admin\ud800"}`), 400, "UTF-8"},
		{jsonBody(`{"username":"decoy","USERNAME":"admin"}`), 400, "different values"},
		{attempt{http.MethodPost, "username=decoy", formType, "username=admin"}, 400, "different values"},
		{attempt{http.MethodPost, "", "text/xml", "<username>admin</username>"}, 415, "Content-Type"},
		{form(strings.Repeat("x", 1<<20)), 413, "larger than 1048576 bytes"},
	} {
		status, problem := send(c.attempt)
		assert.Equal(t, c.status, status, c.cause)
		assert.Contains(t, problem, c.cause)
		assert.NotContains(t, problem, "dmin")
	}
}

func TestMissingName(t *testing.T) {
	send := serve(t, ident.Username)
	for a, want := range map[attempt]int{
		{method: http.MethodGet}:             200,
		{method: http.MethodHead}:            200,
		{method: http.MethodOptions}:         200,
		{method: http.MethodPost}:            400,
		{http.MethodGet, "", jsonType, "{}"}: 400,
		form(""):                             400,
		form("  "):                           400,
	} {
		status, _ := send(a)
		assert.Equal(t, want, status, "%q", a)
	}
}

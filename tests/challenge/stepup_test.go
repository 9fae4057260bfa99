package challenge_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/tests/internal/shared"
)

const owner, stranger = "203.0.113.9", "198.51.100.25"

// loginConfig allows an account one attempt without a challenge, and an address three in all.
func loginConfig(store stores.Store, challenger core.Challenger) core.Config {
	return core.Config{Name: "login", Store: store, StoreTimeout: time.Minute, Logger: quiet, Rules: []core.Rule{
		{Name: "address", Limit: core.SlidingWindow(3, time.Minute)},
		{Name: "account", Key: ident.Username(core.Query("user")), Limit: core.SlidingWindow(1, time.Hour), Challenge: challenger},
	}}
}

// attempt returns the zero Problem if the handler ran.
func attempt(t *testing.T, site http.Handler, client, query string) (problem core.Problem) {
	r, w := httptest.NewRequest(http.MethodPost, "/?"+query, nil), httptest.NewRecorder()
	r.RemoteAddr = client + ":1234"
	site.ServeHTTP(w, r)
	if w.Body.String() != welcome {
		assert.Equal(t, http.StatusTooManyRequests, w.Code)
		assert.NotEmpty(t, w.Header().Get("Retry-After"))
		assert.NoError(t, json.Unmarshal(w.Body.Bytes(), &problem))
	}
	return problem
}

func answering(problem core.Problem, answer string) string {
	return "&challenge_token=" + problem.Challenge["token"] + "&challenge_answer=" + answer
}

func TestStepUpOnEveryStore(t *testing.T) {
	onEveryStore(t, func(t *testing.T, connect func() stores.Store) {
		instance := func() http.Handler {
			store := connect()
			return onServeMux(core.MustNew(loginConfig(store, newIssuer(store))))
		}
		testStepUp(t, instance(), instance())
	})
}

// testStepUp takes two instances of a site with loginConfig.
func testStepUp(t *testing.T, a, b http.Handler) {
	require.Zero(t, attempt(t, a, stranger, "user=demo"))
	require.Zero(t, attempt(t, a, stranger, "user=other"))
	ask := func() core.Problem {
		problem := attempt(t, a, owner, "user=demo")
		require.Equal(t, "challenge_required", problem.Code)
		return problem
	}

	first := ask()
	assert.Equal(t, []string{"account"}, first.ViolatedPolicies)
	second := attempt(t, b, owner, "user=demo"+answering(first, "wrong"))
	require.Equal(t, "challenge_required", second.Code)
	assert.NotEqual(t, first.Challenge["token"], second.Challenge["token"])
	assert.NotZero(t, attempt(t, b, owner, "user=demo"+answering(first, "kq7-strasse")), "wrongly, then rightly")
	assert.NotZero(t, attempt(t, b, owner, "user=other"+answering(ask(), "kq7-strasse")), "another account")
	assert.NotZero(t, attempt(t, b, stranger, "user=demo"+answering(ask(), "kq7-strasse")), "another address")

	assert.Zero(t, attempt(t, b, owner, "user=DEMO"+answering(second, "kq7-strasse")))
	assert.NotZero(t, attempt(t, a, owner, "user=demo"+answering(second, "kq7-strasse")), "twice")

	query := "user=demo" + answering(ask(), "kq7-strasse")
	assert.Equal(t, 1, race(func(i int) bool { return attempt(t, []http.Handler{a, b}[i%2], owner, query).Status == 0 }))

	// The address rule has counted the two passes and none of the refusals, and no answer lifts it.
	last, spare := ask(), ask()
	assert.Zero(t, attempt(t, a, owner, "user=demo"+answering(last, "kq7-strasse")))
	assert.Contains(t, attempt(t, a, owner, "user=demo"+answering(spare, "kq7-strasse")).ViolatedPolicies, "address")
}

func TestWithoutAChallengeToOfferTheRefusalIsPlain(t *testing.T) {
	site := onServeMux(core.MustNew(loginConfig(nil, challenge.MustNew(challenge.Options{Puzzle: fixedPuzzle}))))
	require.Zero(t, attempt(t, site, stranger, "user=demo"))
	for range 10 {
		require.Equal(t, "challenge_required", attempt(t, site, stranger, "user=demo").Code)
	}
	assert.Equal(t, "rate_limit_exceeded", attempt(t, site, stranger, "user=demo").Code)
	assert.Equal(t, "challenge_required", attempt(t, site, owner, "user=demo").Code)
}

func TestNobodyStepsUpInAnOutage(t *testing.T) {
	t.Parallel()
	server := shared.Redis.Site(t)
	store := server.Open()
	issuer := challenge.MustNew(challenge.Options{Puzzle: fixedPuzzle, Store: store, StoreTimeout: time.Minute, Logger: quiet})
	site := onServeMux(core.MustNew(loginConfig(store, issuer)))
	require.Zero(t, attempt(t, site, stranger, "user=demo"))
	problem := attempt(t, site, owner, "user=demo")
	require.Equal(t, "challenge_required", problem.Code)

	server.Refuse()
	assert.Equal(t, "rate_limit_exceeded", attempt(t, site, owner, "user=demo"+answering(problem, "kq7-strasse")).Code)
}

func TestStepUpWithAHostedCaptcha(t *testing.T) {
	provider := newStandIn(t, http.StatusOK, `{"success":true,"action":"login","hostname":"example.com"}`)
	site := onServeMux(core.MustNew(loginConfig(nil, challenge.MustNewHosted(provider.options(challenge.Turnstile)))))
	require.Zero(t, attempt(t, site, stranger, "user=demo"))
	assert.Equal(t, "public", attempt(t, site, owner, "user=demo").Challenge["site_key"])
	assert.Zero(t, attempt(t, site, owner, "user=demo&cf-turnstile-response=token"))
	assert.Equal(t, "challenge_required", attempt(t, site, owner, "user=demo&cf-turnstile-response=token").Code)
	assert.Len(t, provider.calls, 1)
}

package compat

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata" // for machines without zone files

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/ident/phone"
	"github.com/throttle/throttle/stores"
)

// This file is the application that wrote the recordings on each release and reads
// them on today's code. It and servers_test.go must compile against all of them.

// A recording is all that one server held after the release had used it.
type recording struct {
	Prefix  string `json:",omitempty"`
	Table   string `json:",omitempty"`
	Schema  string `json:",omitempty"`
	Entries []entry

	// The rest was in the application's hands: its last charge, a challenge's token,
	// a device's cookie, and the IDs of its overrides, newest first.
	ID          string
	Receipt     stores.Receipt
	Token       string   `json:",omitempty"`
	Cookie      string   `json:",omitempty"`
	OverrideIDs []string `json:",omitempty"`
}

type entry struct {
	Key     string
	Value   string // in hex
	Expires int64  `json:",omitempty"` // PostgreSQL's column
}

// start is when each recording begins, on a day that has 23 hours in Berlin. Under
// 30 days of its month are left, since Memcached takes a longer life for a date.
var start = time.Date(2026, time.March, 29, 0, 30, 0, 123_456_000, time.UTC)

const (
	minute = time.Minute
	hour   = time.Hour
	secret = "correct horse battery staple"
)

var (
	fixed   = core.FixedWindow(10, hour)
	sliding = core.SlidingWindow(10, hour)
	merged  = core.SlidingWindow(10_000, 32*minute) // hits merge within each minute
	bucket  = core.TokenBucket(1, minute, 10)
	day     = core.CalendarDay(10, "Europe/Berlin")
	month   = core.CalendarMonth(10, "America/New_York")
	slots   = core.Concurrent(3)

	block = core.Block{For: 2 * hour, Max: 24 * hour}
	// timed has the limits that can be whole again before a block ends.
	timed = map[string]core.Limit{"fixed window": fixed, "sliding window": sliding, "bucket": bucket}
)

// A site is one instance of the application, in a synctest bubble.
type site struct {
	*testing.T
	recording
	server server
	store  stores.Store
	secret string
	// others are all of the release's recordings on this server.
	others map[string]recording
}

func newSite(t *testing.T, server server, r recording) *site {
	server.load(t, r)
	s := &site{T: t, recording: r, server: server, store: server.store(r.Prefix)}
	s.at(0)
	return s
}

// at waits until so long after start.
func (s *site) at(offset time.Duration) {
	time.Sleep(time.Until(start.Add(offset)))
	synctest.Wait() // for work in the background that is due at the same moment
	s.server.followClock(s.T)
}

func (s *site) config(rules ...core.Rule) core.Config {
	return core.Config{
		Name: "api", Rules: rules, Store: s.store, Secret: s.secret, StoreTimeout: patience, Outage: core.OutageRefuse,
	}
}

func (s *site) limiter(rules ...core.Rule) *core.Limiter { return core.MustNew(s.config(rules...)) }

// A tenant is one key under one rule.
type tenant struct {
	*site
	limiter *core.Limiter
	counter core.Counter
}

func (s *site) tenant(limit core.Limit, block core.Block) tenant {
	limiter := s.limiter(core.Rule{Name: "quota", Key: core.Value("tenant"), Limit: limit, Block: block})
	return tenant{s, limiter, limiter.Counter("quota", "acme")}
}

func (t tenant) charge(cost int) core.Decision {
	t.Helper()
	decision, err := t.limiter.Charge(t.Context(), t.counter.WithCost(cost))
	require.NoError(t, err)
	t.Cleanup(decision.Release)
	return decision
}

func (t tenant) spend(cost int) {
	t.Helper()
	decision := t.charge(cost)
	require.True(t, decision.Allowed, "a cost of %d is told to wait %v", cost, decision.RetryAfter)
}

// offend uses up a whole quota and asks for more. It returns the wait.
func (t tenant) offend() time.Duration {
	t.Helper()
	t.spend(10)
	return t.charge(1).RetryAfter
}

// longText needs two bytes for its length.
var longText = strings.Repeat("long", 50)

// keyRules has a rule for each way in which a request becomes a counter's ID.
func keyRules() (rules []core.Rule) {
	for name, key := range map[string]core.Key{
		"":         {},
		"address":  core.IP(),
		"network":  core.IPPrefix(24, 48),
		"global":   core.Global(),
		"header":   core.Header("X-Key"),
		"bearer":   core.Header("Authorization"),
		"host":     core.Header("Host"),
		"cookie":   core.Cookie("session"),
		"integer":  core.Query("page"),
		"long":     core.Query("long"),
		"param":    core.Param("id"),
		"route":    core.Route(),
		"missing":  core.Header("X-Absent"),
		"join":     core.Join(core.Header("X-Key"), core.IP(), core.Header("X-Absent")),
		"username": ident.Username(core.Field("user")),
		"email":    ident.Email(core.Field("email")),
		"inbox":    ident.EmailWithoutTag(core.Field("email")),
		"phone":    phone.Number(core.Field("phone"), "US"),
	} {
		rules = append(rules, core.Rule{Name: name, Key: key, Limit: fixed})
	}
	return rules
}

const peerV4, peerV6 = "192.0.2.77:4000", "[2001:db8:1:2::77]:4000"

// request has a value for each of keyRules but "missing".
func request(peer string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "http://API.example.com:8080/items/7?page=042&long="+longText+
		"&user=Jos%C3%A9&email=Ann%2Bshop@B%C3%BCcher.de&phone=(202)555-0100", nil)
	r.RemoteAddr, r.Pattern = peer, "/items/{id}"
	r.SetPathValue("id", "7")
	r.Header.Set("X-Key", "Key-17")
	r.Header.Set("Authorization", "Bearer abc")
	r.Header.Set("Cookie", "session=a%20b")
	return r
}

// serve returns the zero Problem for a request that passes.
func (s *site) serve(limiter *core.Limiter, r *http.Request) (problem core.Problem) {
	w := httptest.NewRecorder()
	if _, ok := limiter.Admit(w, core.NewRequest(r, nil, nil)); !ok {
		require.NoError(s, json.Unmarshal(w.Body.Bytes(), &problem))
	}
	return problem
}

// login admits one request, and then issues one challenge, whose answer is "Seven".
func (s *site) login() *core.Limiter {
	issuer := challenge.MustNew(challenge.Options{
		Puzzle: func(context.Context) (challenge.Puzzle, error) { return challenge.Puzzle{Answer: "Seven"}, nil },
		Budget: challenge.Budget{PerClient: 1}, Store: s.store, StoreTimeout: patience,
	})
	return s.limiter(core.Rule{Name: "account", Key: ident.Username(core.Field("user")), Limit: core.SlidingWindow(1, hour), Challenge: issuer})
}

// passesCaptcha tries a token on a hosted captcha whose provider accepts any.
func (s *site) passesCaptcha(token string) bool {
	passed, err := challenge.MustNewHosted(challenge.HostedOptions{
		Provider: challenge.Turnstile, SiteKey: "site", SecretKey: secret, Hostnames: []string{"example.com"},
		Transport: provider{}, Store: s.store, StoreTimeout: patience,
	}).Check(s.Context(), core.Scope{Action: "login"}, token)
	require.NoError(s, err)
	return passed
}

type provider struct{}

func (provider) RoundTrip(*http.Request) (*http.Response, error) {
	const reply = `{"success": true, "hostname": "example.com", "action": "login"}`
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(reply))}, nil
}

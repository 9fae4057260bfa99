package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/admin"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/tests/internal/shared"
)

func TestOverridesOnEveryServer(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (open func() stores.Store){
		"Redis Cluster": func(t *testing.T) func() stores.Store {
			cluster := testserver.RedisCluster(t)
			return func() stores.Store { return onRedis(cluster.Client()) }
		},
		"Redis Ring": func(t *testing.T) func() stores.Store {
			ring := testserver.RedisRing(t)
			return func() stores.Store { return onRedis(ring.Client()) }
		},
		"Memcached":  func(t *testing.T) func() stores.Store { return shared.Memcached.Site(t).OpenDirect },
		"PostgreSQL": func(t *testing.T) func() stores.Store { return shared.PostgreSQL.Site(t).OpenDirect },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := start(t)
			t.Run("no ban is lost in a race", func(t *testing.T) { noBanIsLost(t, open) })
			t.Run("a fresh page makes every call", func(t *testing.T) { freshPageMakesEveryCall(t, name, open) })
		})
	}
}

// A desk is one instance: a limiter with plans, and the operator's page on it.
type desk struct {
	*core.Limiter
	t    *testing.T
	page http.Handler
}

func newDesk(t *testing.T, name string, store stores.Store) desk {
	quiet := slog.New(slog.DiscardHandler)
	page := admin.MustNew(admin.Config{
		Authorize:          func(*http.Request) (string, bool) { return "on-call", true },
		AuthorizeOverrides: func(*http.Request) bool { return true },
		Logger:             quiet,
	})
	plan := func(core.Request) (core.Limit, error) { return core.SlidingWindow(1, time.Hour), nil }
	return desk{t: t, page: page, Limiter: core.MustNew(core.Config{
		Name: name, Store: store, StoreTimeout: time.Minute, Logger: quiet, Observers: []core.Observer{page},
		Rules: []core.Rule{{Key: core.Header("X-Key"), LimitFunc: plan}},
	})}
}

func (d desk) passes(address, key string) bool {
	r := &http.Request{RemoteAddr: address + ":1", Header: http.Header{"X-Key": {key}}}
	_, ok := d.Admit(httptest.NewRecorder(), core.NewRequest(r, nil, nil))
	return ok
}

// A pageQuery and a pageAnswer have the fields of all the calls that are made here.
type pageQuery struct {
	Limiter string   `json:"limiter"`
	Key     []string `json:"key,omitempty"`
	Limit   string   `json:"limit,omitempty"`
	Network string   `json:"network,omitempty"`
	For     string   `json:"for,omitempty"`
	Reason  string   `json:"reason,omitempty"`
	ID      string   `json:"id,omitempty"`
}

type pageAnswer struct {
	Limiters  []struct{ Store struct{ Name, Status string } }
	Rules     []struct{ Verdict string }
	Standings []struct{ Used int }
	Overrides []struct{ ID string }
}

func (d desk) serve(method, call string, query pageQuery) *httptest.ResponseRecorder {
	query.Limiter = "api"
	body, err := json.Marshal(query)
	require.NoError(d.t, err)
	r, w := httptest.NewRequest(method, "/?api="+call, bytes.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/json")
	d.page.ServeHTTP(w, r)
	return w
}

func (d desk) call(method, call string, query pageQuery) (answer pageAnswer) {
	d.t.Helper()
	w := d.serve(method, call, query)
	require.Equal(d.t, http.StatusOK, w.Code, w.Body.String())
	require.NoError(d.t, json.Unmarshal(w.Body.Bytes(), &answer))
	return answer
}

func (d desk) get(call string) pageAnswer { return d.call(http.MethodGet, call, pageQuery{}) }

func (d desk) post(call string, query pageQuery) pageAnswer {
	return d.call(http.MethodPost, call, query)
}

func noBanIsLost(t *testing.T, open func() stores.Store) {
	const instances, each = 4, 25
	var all sync.WaitGroup
	for i := range instances {
		all.Go(func() {
			d := newDesk(t, "bans", open())
			for j := range each {
				assert.NoError(t, d.Ban(t.Context(), fmt.Sprintf("10.0.%d.%d", i, j), 0, ""))
			}
		})
	}
	all.Wait()
	d := newDesk(t, "bans", open())
	assert.False(t, d.passes("10.0.0.0", "a"), "an instance's first request knows the set")
	assert.True(t, d.passes("10.1.0.0", "a"))
	listed, err := d.Overrides(t.Context())
	require.NoError(t, err)
	assert.Len(t, listed, instances*each)
}

func freshPageMakesEveryCall(t *testing.T, server string, open func() stores.Store) {
	serving, fresh := newDesk(t, "api", open()), newDesk(t, "api", open())
	soon := func(condition func() bool) {
		t.Helper()
		require.Eventually(t, condition, patience, 20*time.Millisecond)
	}
	passes, a := func() bool { return serving.passes("192.0.2.1", "a") }, pageQuery{Key: []string{"a"}}
	soon(func() bool { return fresh.get("state").Limiters[0].Store.Status == "up" })
	assert.Contains(t, fresh.get("state").Limiters[0].Store.Name, server)

	require.True(t, passes())
	require.False(t, passes())
	soon(func() bool { return fresh.serve(http.MethodPost, "lookup", a).Code == http.StatusOK })
	assert.Equal(t, []struct{ Verdict string }{{"may_refuse"}}, fresh.post("client", a).Rules)
	assert.Equal(t, 1, fresh.post("reset", a).Standings[0].Used)
	soon(passes)

	fresh.post("override", pageQuery{Key: a.Key, Limit: "2/hour", For: "1 Day", Reason: "launch"})
	fresh.post("ban", pageQuery{Network: " 192.0.2.0/24 ", For: "forever", Reason: "scraper"})
	listed := serving.get("overrides").Overrides
	require.Len(t, listed, 2)
	assert.False(t, serving.passes("192.0.2.1", "b"))
	fresh.post("undo", pageQuery{ID: listed[0].ID})
	soon(passes)
	fresh.post("undo", pageQuery{ID: listed[1].ID})
	assert.Empty(t, serving.get("overrides").Overrides)
}

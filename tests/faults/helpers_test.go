// Package faults tests limiters on real servers that stall, stop, fail over or are far away.
// These tests assert counts and order. Timing is tested under synctest, beside the code.
package faults

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/redisstore"
	"github.com/throttle/throttle/tests/internal/shared"
)

func TestMain(m *testing.M) { shared.Main(m) }

const (
	// storeTimeout is what a stall costs a test. A loaded machine's server can miss the default.
	storeTimeout = 2 * time.Second
	// patience is for whatever must happen in the end.
	patience = time.Minute
)

// A site is one case's keys and fault proxy, on a server that it shares.
type site struct {
	*testing.T
	*shared.Site
}

// onEveryStore runs test on each kind of store, side by side with other tests.
func onEveryStore(t *testing.T, test func(site)) {
	shared.OnEveryStore(t, func(t *testing.T, on *shared.Site) { test(site{t, on}) })
}

// An instance is one copy of an application, with a store of its own.
type instance struct {
	*core.Limiter
	t     *testing.T
	store stores.Store
	// setUp shares the instance's store and what it knows, but neither times out nor falls back.
	setUp  *core.Limiter
	failed atomic.Int64 // calls to the store

	mu  sync.Mutex
	log strings.Builder
}

// newInstance fills in what config leaves out. It makes no call to the store.
func newInstance(t *testing.T, store stores.Store, config core.Config) *instance {
	in := &instance{t: t, store: store}
	config.Name = cmp.Or(config.Name, "api")
	config.StoreTimeout = cmp.Or(config.StoreTimeout, storeTimeout)
	config.Store = store
	config.Logger = slog.New(slog.NewTextHandler(in, nil))
	config.Observers = []core.Observer{in}
	in.Limiter = core.MustNew(config)

	config.StoreTimeout = patience
	config.Outage = core.OutageRefuse
	config.Logger = slog.New(slog.DiscardHandler)
	in.setUp = core.MustNew(config)
	return in
}

// connected makes the first calls, which would wait out a stall for several timeouts.
func (in *instance) connected() *instance {
	in.charge(in.setUp, "warm", 0)
	in.charge(in.Limiter, "warm", 0)
	return in
}

func (s site) instance(rules ...core.Rule) *instance {
	return newInstance(s.T, s.Open(), core.Config{Rules: rules}).connected()
}

func (s site) instances(n int, rules ...core.Rule) (all []*instance) {
	for range n {
		all = append(all, s.instance(rules...))
	}
	return all
}

func perUser(limit core.Limit) core.Config {
	return core.Config{Rules: []core.Rule{{Key: core.Query("user"), Limit: limit}}}
}

func (in *instance) Observe(*core.Limiter) core.Hooks {
	return core.Hooks{StoreCall: func(_ time.Duration, err error) {
		if err != nil {
			in.failed.Add(1)
		}
	}}
}

func (in *instance) Write(line []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.log.Write(line)
}

func (in *instance) logged(text string) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return strings.Count(in.log.String(), text)
}

func (in *instance) isDown() bool { return len(in.Health().Down) > 0 }

func (in *instance) charge(limiter *core.Limiter, key string, cost int) core.Decision {
	decision, err := limiter.Charge(in.t.Context(), limiter.Counter("", key).WithCost(cost))
	require.NoError(in.t, err)
	return decision
}

// admitted charges the key so many times, and counts the charges that pass.
func (in *instance) admitted(key string, times int) (count int) {
	for range times {
		if in.charge(in.Limiter, key, 1).Allowed {
			count++
		}
	}
	return count
}

func (in *instance) left(key string) int {
	quota, err := in.setUp.Counter("", key).Peek(in.t.Context())
	require.NoError(in.t, err)
	return quota.Remaining
}

// get sends a user's request over HTTP.
func (in *instance) get(user string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	target := &url.URL{Path: "/", RawQuery: "user=" + user}
	r := &http.Request{Method: http.MethodGet, URL: target, RemoteAddr: "192.0.2.1:1"}
	chithrottle.Middleware(in.Limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
	return w
}

// statuses has clients send so many requests each, all at once, and counts the answers.
func statuses(user string, clients, each int, instances ...*instance) map[int]int {
	var mu sync.Mutex
	var all sync.WaitGroup
	counts := map[int]int{}
	begin := make(chan struct{})
	for i := range clients {
		all.Go(func() {
			<-begin
			for range each {
				status := instances[i%len(instances)].get(user).Code
				mu.Lock()
				counts[status]++
				mu.Unlock()
			}
		})
	}
	close(begin)
	all.Wait()
	return counts
}

// stall holds the server back until a request for another key has met the stall on
// each instance, and during has returned.
func (s site) stall(during func(), instances ...*instance) {
	s.Stall()
	defer s.Resume()
	var met sync.WaitGroup
	for _, in := range instances {
		met.Go(func() { _, _ = in.Charge(s.Context(), in.Counter("", "another").WithCost(0)) })
	}
	met.Wait()
	for _, in := range instances {
		require.True(s, in.isDown())
	}
	during()
}

func nothing() {}

// recovered waits until the instances use the store again, and it has all their changes.
func recovered(instances ...*instance) {
	for _, in := range instances {
		eventually(in.t, "sharing resumes by itself", func() bool { return !in.isDown() })
		ctx, cancel := context.WithTimeout(in.t.Context(), patience)
		err := in.Flush(ctx)
		cancel()
		require.NotErrorIs(in.t, err, context.DeadlineExceeded)
	}
}

// refusalsLapse waits until no instance answers from a remembered refusal.
func refusalsLapse() { time.Sleep(1100 * time.Millisecond) }

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(25 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, what)
	}
}

func redisClient(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

func onRedis(client redis.UniversalClient) stores.Store {
	return redisstore.New(client, redisstore.Options{})
}

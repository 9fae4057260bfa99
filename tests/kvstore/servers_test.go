package kvstore_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/pgstore"
)

// These tests go from an HTTP request to a real server, for each store that is built on kvstore.

type process interface {
	Kill()
	Restart()
	Freeze()
	Thaw()
}

// A site is a server, and a way to open one more instance's store on it.
type site struct {
	*testing.T
	process
	open func() stores.Store
}

func TestOnPostgres(t *testing.T) {
	server := testserver.Postgres(t, "-c", "deadlock_timeout=10ms") // or the store's own timeout would hide one
	require.NoError(t, pgstore.New(server.DB(), pgstore.Options{}).Migrate(t.Context()))
	// Otherwise it is a matter of timing whether a crash loses the last commits.
	_, err := server.DB().Exec("ALTER TABLE throttle_v1 SET UNLOGGED")
	require.NoError(t, err)
	runOnServer(t, server, func(t *testing.T) stores.Store {
		return pgstore.New(testserver.OpenPostgres(t, server.DSN), pgstore.Options{})
	})
	assert.NotContains(t, server.Output(), "deadlock detected")
}

func TestOnMemcached(t *testing.T) {
	server := testserver.Memcached(t)
	runOnServer(t, server, func(*testing.T) stores.Store { return memcachestore.New(server.Client(), memcachestore.Options{}) })
}

func runOnServer(t *testing.T, server process, open func(*testing.T) stores.Store) {
	run := func(name string, test func(site)) {
		t.Run(name, func(t *testing.T) { test(site{t, server, func() stores.Store { return open(t) }}) })
	}
	run("a burst admits exactly the limit", burstAdmitsExactly)
	run("a hot key sees no error", hotKeySeesNoError)
	run("opposite orders", oppositeOrders)
	run("frozen", func(s site) { outage(s, s.Freeze, s.Thaw, http.StatusTooManyRequests) })
	run("killed", func(s site) { outage(s, s.Kill, s.Restart, http.StatusOK) }) // both servers start empty
}

// patient keeps a loaded machine from looking like an outage.
const patient = 3 * time.Second

type instance struct {
	*core.Limiter
	handler http.Handler
}

func (s site) instance(mode core.Outage, timeout time.Duration, rules ...core.Rule) instance {
	limiter := core.MustNew(core.Config{
		Name: fmt.Sprint(s.Name(), mode), Store: s.open(), Rules: rules,
		Outage: mode, StoreTimeout: timeout, Logger: slog.New(slog.DiscardHandler),
	})
	return instance{limiter, chithrottle.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))}
}

// three returns instances on which any failure of the store shows as a 503.
func (s site) three(rules ...core.Rule) (instances []instance) {
	for range 3 {
		instances = append(instances, s.instance(core.OutageRefuse, patient, rules...))
	}
	return instances
}

func (i instance) get(user string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	i.handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?user="+user, nil))
	return w
}

// statuses has each client send so many requests, and counts the answers.
func statuses(instances []instance, user string, clients, each int) map[int]int {
	var mu sync.Mutex
	var wg sync.WaitGroup
	counts, begin := map[int]int{}, make(chan struct{})
	for i := range clients {
		wg.Go(func() {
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
	wg.Wait()
	return counts
}

func perUser(limit core.Limit) core.Rule {
	return core.Rule{Name: "user", Key: core.Query("user"), Limit: limit}
}

func (i instance) remaining(user string) int {
	n, _ := strconv.Atoi(i.get(user).Header().Get("X-RateLimit-Remaining"))
	return n
}

func burstAdmitsExactly(s site) {
	for _, limit := range []core.Limit{core.FixedWindow(5, time.Hour), core.SlidingWindow(5, time.Hour), core.TokenBucket(5, time.Hour, 5)} {
		assert.Equal(s, map[int]int{200: 5, 429: 195}, statuses(s.three(perUser(limit)), "ann", 200, 1), "%v", limit)
	}
}

func hotKeySeesNoError(s site) {
	instances := s.three(perUser(core.SlidingWindow(10_000, time.Hour)))
	assert.Equal(s, map[int]int{200: 64 * 25}, statuses(instances, "ann", 64, 25))
	assert.Equal(s, 10_000-64*25-1, instances[0].remaining("ann"))
}

func oppositeOrders(s site) {
	rules := []core.Rule{perUser(core.FixedWindow(10_000, time.Hour)), {Name: "all", Key: core.Global(), Limit: core.FixedWindow(10_000, time.Hour)}}
	instances := s.three(rules...)
	slices.Reverse(rules)
	instances = append(instances, s.three(rules...)...)
	assert.Equal(s, map[int]int{200: 600}, statuses(instances, "ann", 12, 50))
	assert.Equal(s, 10_000-601, instances[0].remaining("ann"), "both orders name the same counters")
}

// outage makes one, after which a key that was spent before it gets the status given.
func outage(s site, begin, end func(), spentAfterwards int) {
	const timeout = 2 * deadline.Default
	rule := perUser(core.SlidingWindow(3, time.Hour))
	other := s.instance(core.OutageFallBack, patient, rule)
	fallBack, refuse, admit := s.instance(core.OutageFallBack, timeout, rule), s.instance(core.OutageRefuse, timeout, rule), s.instance(core.OutageAdmit, timeout, rule)
	require.Equal(s, map[int]int{200: 3}, statuses([]instance{other}, "spent", 1, 3))
	require.Equal(s, 429, fallBack.get("spent").Code)
	require.Equal(s, 200, fallBack.get("begun").Code)
	goroutines := runtime.NumGoroutine()

	begin()
	var wg sync.WaitGroup
	wg.Go(func() {
		assert.Equal(s, map[int]int{200: 3, 429: 47}, statuses([]instance{fallBack}, "new", 50, 1), "the limit holds in memory")
		assert.Equal(s, map[int]int{200: 2, 429: 3}, statuses([]instance{fallBack}, "begun", 1, 5), "an instance goes on from what it admitted")
	})
	wg.Go(func() { assert.Equal(s, map[int]int{503: 50}, statuses([]instance{refuse}, "new", 50, 1)) })
	wg.Go(func() { assert.Equal(s, map[int]int{200: 50}, statuses([]instance{admit}, "new", 50, 1)) })
	start := time.Now()
	wg.Wait()
	assert.Less(s, time.Since(start), 10*timeout, "a crowd waits for one deadline, not for one each")

	start = time.Now()
	for i := range 20 {
		assert.Equal(s, 200, fallBack.get(strconv.Itoa(i)).Code)
	}
	assert.Less(s, time.Since(start), 4*timeout, "then nobody waits")
	assert.NotEmpty(s, refuse.get("new").Header().Get("Retry-After"))
	assert.Empty(s, admit.get("new").Header().Get("X-RateLimit-Limit"))
	time.Sleep(1100 * time.Millisecond) // past the cache of refusals
	assert.Equal(s, 429, fallBack.get("spent").Code, "a refused key stays refused")

	end()
	for _, i := range []instance{fallBack, refuse, admit} {
		require.Eventually(s, func() bool { return len(i.Health().Down) == 0 }, 5*time.Second, 10*time.Millisecond, "sharing resumes by itself")
	}
	assert.Equal(s, 200, refuse.get("after").Code)
	assert.Equal(s, map[int]int{200: 3, 429: 7}, statuses([]instance{fallBack, other}, "after", 2, 5), "the limit is shared again")
	time.Sleep(1100 * time.Millisecond)
	assert.Equal(s, spentAfterwards, fallBack.get("spent").Code, "the store has the last word")
	assert.Eventually(s, func() bool { return runtime.NumGoroutine() <= goroutines+5 }, 20*time.Second, 10*time.Millisecond, "no goroutines pile up")
}

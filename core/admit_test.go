package core_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/remote"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

type observerFunc func(*core.Limiter) core.Hooks

func (f observerFunc) Observe(limiter *core.Limiter) core.Hooks { return f(limiter) }

func TestAnObserverMayUseItsLimiterWhileTheStoreIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := remote.New(t)
		store.FailWith(remote.ErrRefused)
		causes := make(chan error, 10)
		observer := observerFunc(func(limiter *core.Limiter) core.Hooks {
			_, err := limiter.Overrides(t.Context())
			assert.ErrorIs(t, err, remote.ErrRefused)
			assert.NoError(t, limiter.Update(core.Config{Rules: byUser(perHour(2))}))
			return core.Hooks{Outage: func(_ string, cause error) { causes <- cause }}
		})
		a := newInstance(store, core.Config{Rules: byUser(perHour(1)), Observers: []core.Observer{observer}})

		assert.Equal(t, 2, a.admitted("user=ann", 3), "its update stands")
		assert.ErrorIs(t, <-causes, remote.ErrRefused, "it hears of the outage that it began")
		store.Recover()
		assert.NoError(t, <-causes)
	})
}

func TestAllowKeepsTheRulesThatItBeganWith(t *testing.T) {
	var a *app
	updating := core.Identity(core.Query("user"), func(user string) (string, error) {
		return user, a.Update(core.Config{Rules: []core.Rule{{Name: "new", Limit: perHour(5)}}})
	})
	a = newApp(core.Config{Rules: []core.Rule{{Name: "old", Key: updating, Limit: perHour(5)}}})
	decision, err := a.Allow(t.Context(), "ann")
	require.NoError(t, err)
	assert.True(t, decision.Allowed)
}

type writerFunc func(line []byte) (int, error)

func (f writerFunc) Write(line []byte) (int, error) { return f(line) }

func TestARequestThatIsLoggingHoldsUpNoOther(t *testing.T) {
	failing := core.KeyFunc(func(core.Request) (string, error) { return "", errors.New("no key") })
	for _, rule := range []core.Rule{{Shadow: true, Key: failing}, {Key: core.Value("user")}} {
		a := newApp(core.Config{Rules: byUser(perHour(5))})
		meanwhile := 0
		log := writerFunc(func(line []byte) (int, error) {
			meanwhile += a.admitted("", 1)
			return len(line), nil
		})
		rule.Limit = perHour(5)
		a.Limiter = core.MustNew(core.Config{Rules: []core.Rule{rule}, Logger: slog.New(slog.NewTextHandler(log, nil))})
		assert.Equal(t, 1, a.admitted("", 1))
		assert.Equal(t, 1, meanwhile)
	}
}

func TestAHugeKeyIsNotKeptAfterItsRequest(t *testing.T) {
	const size = 16 << 20
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC() // a pool outlasts one collection
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	huge := strings.Repeat("x", size)
	key := core.KeyFunc(func(core.Request) (string, error) { return huge, nil })
	a := newApp(core.Config{Rules: []core.Rule{{Key: key, Limit: perHour(5)}}})
	before := heap()
	require.Equal(t, 1, a.admitted("", 1))
	assert.Less(t, heap()-before, int64(size/2))
	runtime.KeepAlive(a)
}

// A curt store refuses everything, and doesn't say for how long.
type curt struct{ hidesTime bool }

func (c curt) Apply(_ context.Context, ops []stores.Op) error {
	for i := range ops {
		ops[i].Result = stores.Result{}
		if !c.hidesTime {
			ops[i].Result.Now = time.Now().UnixMicro()
		}
	}
	return nil
}

func TestARefusalWithoutATimeCanBeWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := core.Queue{MaxWait: 3 * time.Second}
		a := newApp(core.Config{Store: curt{hidesTime: true}, Rules: byUser(perHour(5)), Queue: queue})
		assert.Equal(t, http.StatusTooManyRequests, a.get("user=ann").Code)

		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err := a.Wait(ctx, "ann")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestARefusalWithoutAWaitIsARefusal(t *testing.T) {
	for _, queue := range []core.Queue{{}, {MaxWait: 3 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			a := newApp(core.Config{Store: curt{}, Rules: byUser(perHour(5)), Queue: queue})
			response := a.get("user=ann")
			assert.Equal(t, http.StatusTooManyRequests, response.Code)
			assert.Equal(t, "1", response.Header().Get("Retry-After"))

			decision := a.charge(t, a.Counter("", "ann"))
			assert.False(t, decision.Allowed)
			assert.Equal(t, time.Second, decision.RetryAfter)

			quota, err := a.Counter("", "ann").Peek(t.Context())
			require.NoError(t, err)
			assert.Equal(t, time.Second, quota.RetryAfter)
		})
	}
}

// slowDocuments is a shared store that takes two seconds to read a document.
type slowDocuments struct{ stores.DocumentStore }

func (s slowDocuments) ReadDocument(ctx context.Context, timeout time.Duration, id stores.ID) (stores.Document, error) {
	time.Sleep(2 * time.Second)
	return s.DocumentStore.ReadDocument(ctx, timeout, id)
}

func TestASlowRefreshOfOverridesKeepsToTheCallersDeadline(t *testing.T) {
	const deadline = 50 * time.Millisecond
	errorOf := func(_ core.Decision, err error) error { return err }
	for name, call := range map[string]func(context.Context, *app) error{
		"Allow":   func(ctx context.Context, a *app) error { return errorOf(a.Allow(ctx, "ann")) },
		"Charge":  func(ctx context.Context, a *app) error { return errorOf(a.Charge(ctx, a.Counter("", "ann"))) },
		"Wait":    func(ctx context.Context, a *app) error { return errorOf(a.Wait(ctx, "ann")) },
		"WaitFor": func(ctx context.Context, a *app) error { return errorOf(a.WaitFor(ctx, a.Counter("", "ann"))) },
		"Reset":   func(ctx context.Context, a *app) error { return a.Counter("", "ann").Reset(ctx) },
	} {
		synctest.Test(t, func(t *testing.T) {
			// With an Overshoot the call needs no store, and could pass a ban that it hasn't read.
			rules := []core.Rule{{Key: core.Query("user"), Limit: perHour(5), Overshoot: 2}}
			store := slowDocuments{memstore.New(memstore.Options{})}
			a := newApp(core.Config{Store: store, StoreTimeout: time.Minute, Rules: rules})
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()

			start := time.Now()
			assert.ErrorIs(t, call(ctx, a), context.DeadlineExceeded, name)
			assert.Equal(t, deadline, time.Since(start), name)
			assert.Equal(t, 5, a.left(t, "ann"), name)
		})
	}
}

package core_test

import (
	"context"
	"net/http"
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

// A curt store refuses everything, and doesn't say for how long.
type curt struct{}

func (curt) Apply(_ context.Context, ops []stores.Op) error {
	for i := range ops {
		ops[i].Result = stores.Result{Now: time.Now().UnixMicro()}
	}
	return nil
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

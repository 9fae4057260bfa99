package guard_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/internal/guard"
	"github.com/throttle/throttle/internal/attached"
	"github.com/throttle/throttle/internal/testkit/remote"
	"github.com/throttle/throttle/stores"
)

// An instance is a limiter with one rule and one key, a millisecond from its store.
type instance struct {
	t       *testing.T
	link    *remote.Link
	limiter *core.Limiter
}

func newInstance(t *testing.T, store stores.Store, rule core.Rule) *instance {
	link := remote.NewLink(store, time.Millisecond)
	config := core.Config{Name: "view", Store: link, Rules: []core.Rule{rule}, Logger: slog.New(slog.DiscardHandler)}
	return &instance{t: t, link: link, limiter: core.MustNew(config)}
}

func (in *instance) counter() core.Counter { return in.limiter.Counter("", "key") }

func (in *instance) charge(cost int) core.Decision {
	decision, err := in.limiter.Charge(in.t.Context(), in.counter().WithCost(cost))
	assert.NoError(in.t, err)
	return decision
}

// leftInOutage cuts the instance off, and returns how much it then admits.
func (in *instance) leftInOutage() (left int) {
	in.link.FailWith(remote.ErrRefused)
	for left < 1000 && in.charge(1).Allowed {
		left++
	}
	return left
}

// eachLimit has limits that give nothing back while a test lasts.
func eachLimit(t *testing.T, n int, test func(*testing.T, *remote.Store, core.Limit)) {
	for _, limit := range []core.Limit{
		core.SlidingWindow(n, time.Hour), core.FixedWindow(n, time.Hour), core.TokenBucket(1, time.Hour, n),
	} {
		t.Run(limit.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(time.Second) // for the calls on their way
				test(t, remote.New(t), limit)
			})
		})
	}
}

// delayReplyTo holds back the answers to ops of one cost.
func delayReplyTo(link *remote.Link, cost int64, by time.Duration) {
	link.DelayReplies(func(ops []stores.Op) time.Duration {
		if ops[0].Cost == cost {
			return by
		}
		return 0
	})
}

func TestOvertakenAnswerFreesNothing(t *testing.T) {
	for name, gap := range map[string]time.Duration{"older": 5 * time.Millisecond, "of the same time": 1} {
		t.Run(name, func(t *testing.T) {
			eachLimit(t, 20, func(t *testing.T, store *remote.Store, limit core.Limit) {
				a := newInstance(t, store, core.Rule{Limit: limit})
				delayReplyTo(a.link, 2, 50*time.Millisecond)
				var first sync.WaitGroup
				first.Go(func() { a.charge(2) })
				time.Sleep(gap)
				a.charge(7)
				first.Wait()
				assert.Equal(t, 11, a.leftInOutage())
			})
		})
	}
}

func TestLateAnswerKeepsWhatTheViewHasAdmittedSince(t *testing.T) {
	eachLimit(t, 20, func(t *testing.T, store *remote.Store, limit core.Limit) {
		a := newInstance(t, store, core.Rule{Limit: limit})
		var calls sync.WaitGroup
		a.link.SlowDown(50 * time.Millisecond)
		calls.Go(func() { a.charge(2) })
		time.Sleep(5 * time.Millisecond)
		a.link.FailWith(remote.ErrRefused)
		a.charge(7)
		calls.Wait()
		assert.Equal(t, 13, a.leftInOutage(), "the count is off only by the call that was on its way")
	})
}

func TestViewRefundsAChargeWhoseTimesHaveMoved(t *testing.T) {
	eachLimit(t, 100, func(t *testing.T, store *remote.Store, limit core.Limit) {
		a := newInstance(t, store, core.Rule{Limit: limit})
		a.link.FailWith(remote.ErrRefused)
		time.Sleep(time.Hour/32 - 500*time.Microsecond - 2*time.Millisecond) // the replay moves it into the next cell
		reserved := a.charge(30)
		a.link.Recover()
		require.NoError(t, a.limiter.Flush(t.Context()))
		a.charge(1)
		a.link.FailWith(remote.ErrRefused)
		require.NoError(t, reserved.Refund())
		assert.Equal(t, 99, a.leftInOutage())
	})
}

func TestOvershootSeesAResetInAnAnswerThatOvertakesItsCharges(t *testing.T) {
	eachLimit(t, 40, func(t *testing.T, store *remote.Store, limit core.Limit) {
		a := newInstance(t, store, core.Rule{Limit: limit, Overshoot: 4})
		operator := newInstance(t, store, core.Rule{Limit: limit})
		a.charge(30)
		a.charge(1) // trails
		require.NoError(t, operator.counter().Reset(t.Context()))
		a.charge(5) // goes to the store
		assert.Equal(t, 34, a.leftInOutage())
	})
}

func TestViewSpreadsTheHitsOfAStoreThatHidesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := remote.New(t)
		store.HideHits()
		rule := core.Rule{Limit: core.SlidingWindow(20, time.Minute)}
		a := newInstance(t, store, rule)
		b := newInstance(t, store, rule)
		for range 19 {
			b.charge(1)
			time.Sleep(2 * time.Second)
		}
		a.charge(1)
		assert.Zero(t, a.leftInOutage())
		time.Sleep(31 * time.Second)
		assert.Equal(t, 5, a.leftInOutage(), "those of the first nine seconds have ended")
	})
}

func TestViewKeepsItsOwnHitsIfAStoreHidesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := remote.New(t)
		store.HideHits()
		a := newInstance(t, store, core.Rule{Limit: core.SlidingWindow(20, time.Minute)})
		a.charge(18)
		time.Sleep(50 * time.Second)
		a.charge(2)
		time.Sleep(11 * time.Second)
		assert.Equal(t, 18, a.leftInOutage())
	})
}

func TestNoResultKeepsItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guard.NewClient(remote.New(t), guard.Options{Timeout: time.Second})
		op := stores.Op{Limit: stores.SlidingWindow(1, time.Hour), Cost: 1}
		for _, answer := range []string{"allowed", "refused", "refused from the cache"} {
			request := guard.Request{Ops: []stores.Op{op}}
			require.NoError(t, client.Decide(t.Context(), &request))
			assert.Nil(t, attached.Get(&request.Ops[0].Result), answer)
		}
		op.Verb = stores.Peek
		result, err := client.Apply(t.Context(), op)
		require.NoError(t, err)
		assert.Nil(t, attached.Get(&result))
	})
}

// A curt store refuses everything, and says no more than it must.
type curt struct{ givesTime bool }

func (c curt) Apply(_ context.Context, ops []stores.Op) error {
	for i := range ops {
		ops[i].Result = stores.Result{}
		if c.givesTime {
			ops[i].Result.Now = time.Now().UnixMicro()
		}
	}
	return nil
}

func TestRefusalWithoutAWaitIsARefusal(t *testing.T) {
	for _, store := range []curt{{givesTime: true}, {givesTime: false}} {
		eachLimit(t, 20, func(t *testing.T, _ *remote.Store, limit core.Limit) {
			a := newInstance(t, store, core.Rule{Limit: limit, Overshoot: 4})
			for range 5 {
				assert.False(t, a.charge(5).Allowed)
			}
			assert.Equal(t, 1, a.link.Calls(), "it is cached")
			assert.Empty(t, a.limiter.Health().Down)
			assert.False(t, a.charge(1).Allowed, "under Overshoot")
			assert.Zero(t, a.leftInOutage())
		})
	}
}

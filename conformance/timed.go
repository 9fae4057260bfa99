package conformance

import (
	"net/http"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

const ms = time.Millisecond

// timedScenarios depend on exact times, so they run only in a bubble. Package storetest
// holds each store to the same times.
var timedScenarios = []scenario{
	{name: "a sliding window has no edge", run: func(s *subject) {
		a := s.global(rules(core.Rule{Limit: core.SlidingWindow(10, 2*time.Second)}))
		passed := []int{a.passing(1)}
		time.Sleep(1900 * ms)
		passed = append(passed, a.passing(9))
		time.Sleep(200 * ms)
		passed = append(passed, a.passing(10))
		require.Equal(s, []int{1, 9, 1}, passed, "no span of one period holds more than n")
	}},
	{name: "Retry-After is true for a fixed window", run: retryAfterIsTrue(core.FixedWindow(1, 2*time.Second))},
	{name: "Retry-After is true for a sliding window", run: retryAfterIsTrue(core.SlidingWindow(1, 2*time.Second))},
	{name: "Retry-After is true for a token bucket", run: retryAfterIsTrue(core.TokenBucket(1, 2*time.Second, 1))},
	{name: "a late refund doesn't reach the next window", run: func(s *subject) {
		a := s.global(rules(core.Rule{Limit: core.FixedWindow(5, time.Minute), RefundIf: serverError}))
		a.get()
		time.Sleep(59 * time.Second)
		finish := a.hold("/notes", answer(http.StatusBadGateway))
		time.Sleep(1500 * ms)
		a.get()
		time.Sleep(500 * ms)
		finish()
		require.Equal(s, 4, a.passing(6), "a refund goes only to the window that took the charge")
	}},
	{name: "blocks grow up to their cap", run: func(s *subject) {
		a := s.global(rules(core.Rule{Limit: core.FixedWindow(1, time.Second), Block: core.Block{For: time.Minute, Max: 3 * time.Minute}}))
		a.get().passes("the limit has room")
		for _, minutes := range []time.Duration{1, 2, 3, 3} {
			a.get().refused("the limit is used up").waits(minutes*time.Minute, "each block is twice the last, up to Block.Max")
			a.refusesUntil(minutes * time.Minute)
		}
	}},
	{name: "a long request keeps its slot", run: func(s *subject) {
		a := s.global(rules(core.Rule{Limit: core.Concurrent(1)}))
		finish := a.hold("/notes", answer(http.StatusOK))
		time.Sleep(10 * time.Minute)
		a.get().refused("a lease is renewed while its handler runs")
		finish()
		a.get().passes("a slot must be released when its handler ends")
	}},
	{name: "calendar quotas follow short months and days", run: func(s *subject) {
		const name = "Europe/Berlin"
		for _, c := range []struct {
			limit core.Limit
			at    time.Time
			wait  time.Duration
		}{
			{core.CalendarMonth(1, name), time.Date(2001, time.February, 28, 23, 0, 0, 0, s.zone(name)), time.Hour},
			{core.CalendarDay(1, name), time.Date(2001, time.March, 25, 0, 0, 0, 0, s.zone(name)), 23 * time.Hour},
		} {
			time.Sleep(time.Until(c.at))
			a := s.global(rules(core.Rule{Limit: c.limit}))
			a.get().passes("the quota has room")
			a.get().refused("the quota is used up").waits(c.wait, c.limit.String()+" ends at midnight")
			a.refusesUntil(c.wait)
			// An empty store sets no timers for the next sleep to run through.
			require.NoError(s, a.limiter.Counter("default", "192.0.2.1").Reset(s.Context()))
		}
	}},
}

func retryAfterIsTrue(oneInTwoSeconds core.Limit) func(*subject) {
	return func(s *subject) {
		a := s.global(rules(core.Rule{Limit: oneInTwoSeconds}))
		a.get()
		time.Sleep(800 * ms)
		a.get().refused("the limit is used up").has(headerRetry, "2", "Retry-After is rounded up to the next second")
		a.refusesUntil(2 * time.Second)
	}
}

func (a *site) refusesUntil(wait time.Duration) {
	a.Helper()
	time.Sleep(wait - time.Second)
	a.get().refused("a client that waits a second less than Retry-After doesn't pass")
	time.Sleep(time.Second)
	a.get().passes("a client that waits for Retry-After passes")
}

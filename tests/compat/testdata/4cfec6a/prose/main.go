// This program uses what the released manual shows only in prose and tables.
// It prints output.txt.
package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/throttle/throttle/core"
)

func main() {
	ctx, seen := context.Background(), &observer{}
	limiter := core.MustNew(core.Config{
		Name: "api", AttachDecision: true, Observers: []core.Observer{seen},
		Rules: []core.Rule{
			{
				Name: "item", Key: core.Join(core.Route(), core.Public(core.Param("id"))), Limit: core.SlidingWindow(2, time.Hour),
				RefundIf: func(status int) bool { return status >= 500 },
			},
			{Name: "tenant", Key: core.Value("tenant"), Limit: core.FixedWindow(100, time.Hour)},
			{Name: "slots", Key: core.Global(), Limit: core.Concurrent(1), HideQuota: true},
		},
	})
	serve := func(what, id string, tenant any, handler func(*webContext)) {
		w := httptest.NewRecorder()
		defer func() {
			fmt.Printf("%s: status %d, remaining %s, panic %v\n", what, w.Code, w.Header().Get("X-RateLimit-Remaining"), recover())
		}()
		adapt(limiter, &webContext{
			w: w, r: httptest.NewRequest(http.MethodGet, "/items/"+id, nil),
			route: "/items/<id>", params: map[string]string{"id": id}, values: map[any]any{"tenant": tenant},
		}, handler)
	}
	answer := func(status int) func(*webContext) {
		return func(c *webContext) {
			c.status = status
			c.w.WriteHeader(status)
		}
	}
	serve("refunded", "7", "acme", answer(502))
	serve("panicked", "7", "acme", func(*webContext) { panic("broken") })
	serve("settled", "7", "acme", func(c *webContext) { check(limiter.Decision(c.r.Context()).Settle("tenant", 10)) })
	serve("last", "7", "acme", answer(200))
	serve("refused", "7", "acme", answer(200))
	serve("refused again", "7", "acme", answer(200))
	fmt.Println("allowed:", seen.requests[core.OutcomeAllowed], "refused:", seen.requests[core.OutcomeRefused])
	fmt.Printf("refusals of %d key: %q\n", len(seen.hashes), seen.refused)
	check(seen.kept.Reset(ctx))
	serve("after a reset", "7", "acme", answer(200))

	_, err := limiter.Charge(ctx, limiter.AnonymousCounter("tenant", "192.0.2.1").WithCost(5))
	check(err)
	for _, counter := range []core.Counter{limiter.Counter("tenant", "acme"), limiter.AnonymousCounter("tenant", "192.0.2.1")} {
		quota, err := counter.Peek(ctx)
		check(err)
		fmt.Println("peek:", quota.Rule, quota.Limit, quota.Remaining, quota.RetryAfter, quota.Reset.After(time.Now()))
	}

	var health core.Health = limiter.Health()
	fmt.Println("health:", health.Shared, health.Down, health.Memory.Keys > 0, health.Memory.Bytes > 0, health.Memory.MaxBytes > 0, health.Memory.Evictions)
	fmt.Println("period end:", core.CalendarMonth(1, "UTC").PeriodEnd(time.Date(2026, 2, 10, 0, 0, 0, 0, time.UTC)).UTC())
	fmt.Println("outcomes:", core.OutcomeAllowed, core.OutcomeRefused, core.OutcomeChallenged, core.OutcomeSteppedUp,
		core.OutcomeUnchecked, core.OutcomeInvalid, core.OutcomeFailed)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

package core_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/throttle/throttle/core"
)

func ExamplePerIP() {
	limiter := core.PerIP(2, time.Minute)
	for range 3 {
		w := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		// In an application, an adapter's Middleware makes this call.
		limiter.Admit(w, core.NewRequest(r, nil, nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

func ExampleNew() {
	_, err := core.New(core.Config{Rules: []core.Rule{{Limit: core.SlidingWindow(100, 60)}}})
	fmt.Println(err)
	// Output: throttle: Config.Rules[0].Limit: the period is 60ns; use a millisecond to ten years, such as time.Minute
}

func ExampleLimiter_Allow() {
	emails := core.MustNew(core.Config{Rules: []core.Rule{{Limit: core.FixedWindow(1, time.Hour)}}})
	for range 2 {
		decision, err := emails.Allow(context.Background(), "user-42")
		fmt.Println(decision.Allowed, decision.RetryAfter.Round(time.Hour), err)
	}
	// Output:
	// true 0s <nil>
	// false 1h0m0s <nil>
}

func ExampleDecision_Settle() {
	limiter := core.MustNew(core.Config{
		AttachDecision: true,
		Rules: []core.Rule{{
			Name:  "tokens",
			Limit: core.FixedWindow(1000, time.Hour),
			Cost:  func(core.Request) (int, error) { return 400, nil }, // the estimate
		}},
	})
	handler := func(r *http.Request) {
		if err := limiter.Decision(r.Context()).Settle("tokens", 100); err != nil {
			fmt.Println(err)
		}
	}

	// In an application, an adapter's Middleware does this part.
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	pass, _ := limiter.Admit(httptest.NewRecorder(), core.NewRequest(r, nil, nil))
	handler(pass.Request())
	pass.Release()

	quota, err := limiter.Counter("tokens", "192.0.2.1").Peek(context.Background())
	fmt.Println(quota.Remaining, err)
	// Output: 900 <nil>
}

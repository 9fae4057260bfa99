package phone_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/ident/phone"
)

func ExampleNumber() {
	cooldown := core.MustNew(core.Config{Rules: []core.Rule{{
		Key:   phone.Number(core.Field("phone"), "CN"),
		Limit: core.SlidingWindow(1, time.Minute),
	}}})

	for _, number := range []string{"138-0013-8000", "08613800138000", "%2B12025550100", "abc"} {
		response := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodPost, "/send-code?phone="+number, nil)
		// In an application, an adapter's Middleware makes this call.
		cooldown.Admit(response, core.NewRequest(r, nil, nil))
		fmt.Println(response.Code)
	}
	// Output:
	// 200
	// 429
	// 200
	// 400
}

func ExampleNormalize() {
	fmt.Println(phone.Normalize("(202) 555-0100", "US"))
	// Output: +12025550100 <nil>
}

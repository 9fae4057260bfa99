package preset_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/preset"
)

func ExampleLogin() {
	limiter := core.MustNew(preset.Login(ident.Username(core.Field("username")), preset.LoginOptions{}))

	for _, spelling := range []string{"admin", "Admin", "ADMIN", "+admin+", "ádmin", "ａｄｍｉｎ"} {
		w := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodPost, "/login?username="+spelling, nil)
		// In an application, an adapter's Middleware makes this call.
		limiter.Admit(w, core.NewRequest(r, nil, nil))
		fmt.Print(w.Code, " ")
	}
	// Output: 200 200 200 200 200 429
}

func ExampleRule() {
	config := preset.API()
	rule := preset.Rule(&config, "api")
	rule.Key, rule.Limit = core.Value("user_id"), core.SlidingWindow(1000, time.Hour)

	fmt.Println(core.MustNew(config).Rules()[0].Limit.N())
	// Output: 1000
}

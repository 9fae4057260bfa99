package ident_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/ident"
)

func ExampleUsername() {
	limiter := core.MustNew(core.Config{Rules: []core.Rule{{
		Key:   core.Join(ident.Username(core.Field("username")), core.IP()),
		Limit: core.SlidingWindow(2, 5*time.Minute),
	}}})

	for _, body := range []string{`{"username":"admin"}`, `{"username":" Ádmin "}`, `{"username":"ＡＤＭＩＮ"}`} {
		response := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader(body))
		// In an application, an adapter's Middleware makes this call.
		limiter.Admit(response, core.NewRequest(r, nil, nil))
		fmt.Println(response.Code)
	}
	// Output:
	// 200
	// 200
	// 429
}

func ExampleNormalizeUsername() {
	fmt.Println(ident.NormalizeUsername(" JOSÉ "))
	_, err := ident.NormalizeUsername("\u0430dmin")
	fmt.Println(err)
	// Output:
	// josé <nil>
	// the account name mixes look-alike scripts, such as Latin and Cyrillic
}

func ExampleNormalizeEmail() {
	fmt.Println(ident.NormalizeEmail("Ann+Shop@Bücher.example"))
	// Output: ann+shop@xn--bcher-kva.example <nil>
}

// Package plain mounts a limiter on a handler without any framework.
//
// The library's tests use it in place of an adapter, because go mod tidy puts
// whatever they import into the go.sum of every application.
package plain

import (
	"net/http"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/adapter"
)

// Middleware answers the requests that limiter refuses. A request's route is its Pattern.
func Middleware(limiter *core.Limiter) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			pass, ok := limiter.Admit(w, core.NewRequest(r, nil, nil))
			switch {
			case pass != nil:
				adapter.Serve(w, pass, next)
			case ok:
				next.ServeHTTP(w, r)
			}
		})
	}
}

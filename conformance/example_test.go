package conformance_test

import (
	"net/http"
	"testing"

	"github.com/throttle/throttle/conformance"
	"github.com/throttle/throttle/core"
)

// Put your own framework in place of ServeMux.
func ExampleRun() {
	var t *testing.T                                                   // that of your test
	var middleware func(*core.Limiter) func(http.Handler) http.Handler // your adapter

	conformance.Run(t, func(app conformance.App) http.Handler {
		handle := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := app.Handle(w, r); err != nil {
				app.WriteError(w, err)
			}
		})
		mux := http.NewServeMux()
		mux.Handle("/notes", handle)
		mux.Handle("/items/{id}", handle)
		mux.Handle("/group/items/{id}", middleware(app.Group)(handle))
		mux.Handle("/route/{id}", middleware(app.Route)(handle))
		return middleware(app.Global)(mux)
	})
}

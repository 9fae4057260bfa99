// This program serves three routes on Chi, each group with its own limit.
//
//	go run ./examples/chi [-addr 127.0.0.1:8080] [-redis 127.0.0.1:6379]
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/examples/internal/demo"
)

func main() {
	options := demo.Flags()
	store := options.Store() // nil keeps the counts in memory
	limit := func(name string, n int, per time.Duration) func(http.Handler) http.Handler {
		return chithrottle.Middleware(core.MustNew(core.Config{
			Name:  name,
			Store: store,
			Rules: []core.Rule{{Key: core.IP(), Limit: core.SlidingWindow(n, per)}},
		}))
	}

	r := chi.NewRouter()
	r.Route("/api", func(r chi.Router) {
		r.Use(limit("api", 100, time.Minute))
		r.Get("/notes", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode([]string{"first note", "second note"})
		})
	})
	r.Group(func(r chi.Router) {
		r.Use(limit("login", 5, 5*time.Minute))
		r.Post("/login", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "login attempt counted") })
	})
	r.Group(func(r chi.Router) {
		r.Use(limit("upload", 10, time.Minute))
		r.Post("/upload", func(w http.ResponseWriter, r *http.Request) {
			size, err := io.Copy(io.Discard, r.Body)
			if err != nil {
				http.Error(w, "the upload broke off", http.StatusBadRequest)
				return
			}
			fmt.Fprintf(w, "received %d bytes\n", size)
		})
	})

	options.Serve(r, demo.PrintCurl)
}

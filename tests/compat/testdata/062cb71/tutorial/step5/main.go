package main

import (
	"context"
	"flag"
	"log"
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/policy"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "where to listen")
	flag.Parse()

	limits, err := policy.Load("limits.yaml", policy.Options{
		Store: openStore(),
		Keys:  map[string]core.Key{"user": core.Value(userKey{})},
	})
	if err != nil {
		log.Fatal(err)
	}
	checkStore(limits.Limiter("edge"))
	go limits.Watch(context.Background())

	r := chi.NewRouter()
	r.Use(chithrottle.Middleware(limits.Limiter("edge")))
	r.With(chithrottle.Middleware(limits.Limiter("login"))).Post("/login", logIn)
	r.With(authenticate, chithrottle.Middleware(limits.Limiter("api"))).Get("/notes", listNotes)
	log.Fatal(http.ListenAndServe(*addr, r))
}

func listNotes(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("buy milk\n")) }

package main

import (
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "where to listen")
	flag.Parse()

	store := openStore()
	edge := core.MustNew(core.Config{
		Name:  "edge",
		Store: store,
		Rules: []core.Rule{{Name: "address", Key: core.IP(), Limit: core.SlidingWindow(100, time.Minute)}},
	})
	checkStore(edge)
	api := core.MustNew(core.Config{
		Name:  "api",
		Store: store,
		Rules: []core.Rule{{Name: "user", Key: core.Value(userKey{}), Limit: core.SlidingWindow(3, 24*time.Hour)}},
	})

	r := chi.NewRouter()
	r.Use(chithrottle.Middleware(edge))
	r.With(authenticate, chithrottle.Middleware(api)).Get("/notes", listNotes)
	log.Fatal(http.ListenAndServe(*addr, r))
}

func listNotes(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("buy milk\n")) }

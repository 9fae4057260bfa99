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
		Rules: []core.Rule{{Name: "address", Key: core.IP(), Limit: core.SlidingWindow(5, time.Minute)}},
	})
	checkStore(edge)

	r := chi.NewRouter()
	r.Use(chithrottle.Middleware(edge))
	r.Get("/notes", listNotes)
	log.Fatal(http.ListenAndServe(*addr, r))
}

func listNotes(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("buy milk\n")) }

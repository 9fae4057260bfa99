// This program is the application behind edge.conf. It allows each client five
// requests a minute, and answers with the address and headers that reached it.
//
//	go run ./examples/nginx [-addr 127.0.0.1:8080] [-redis 127.0.0.1:6379]
package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/clientip"
	"github.com/throttle/throttle/examples/internal/demo"
	"github.com/throttle/throttle/stores"
)

type report struct {
	Client  string      `json:"client"`
	Headers http.Header `json:"headers"`
}

func newApp(store stores.Store) http.Handler {
	// nginx has settled who the client is, so it is the only proxy to trust.
	proxies := core.Proxies{Trusted: []string{"127.0.0.1"}}
	limiter := core.MustNew(core.Config{
		Name: "behind-nginx", Store: store, Proxies: proxies,
		Rules: []core.Rule{{Key: core.IP(), Limit: core.SlidingWindow(5, time.Minute)}},
	})
	resolver, _ := clientip.New(proxies) // MustNew has checked them
	return chithrottle.Middleware(limiter)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(report{Client: resolver.Client(r).String(), Headers: r.Header})
	}))
}

func main() {
	options := demo.Flags()
	options.Serve(newApp(options.Store()), func(string) {
		fmt.Println("Put nginx in front of it with examples/nginx/edge.conf, as docs/deployment.md describes.")
	})
}

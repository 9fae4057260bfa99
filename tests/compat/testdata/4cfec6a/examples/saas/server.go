package main

import (
	"crypto/subtle"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/admin"
	"github.com/throttle/throttle/core/prommetrics"
	"github.com/throttle/throttle/stores"
)

const (
	routeItems    = "GET /v1/items"
	routeComplete = "POST /v1/complete"
	routeUpload   = "POST /v1/uploads"
	routeUsage    = "GET /v1/usage"

	askForPassword = `Basic realm="operators"`
)

type server struct {
	http.ServeMux
	api *core.Limiter
}

func newServer(store stores.Store, operatorToken string) *server {
	authorize := func(r *http.Request) (string, bool) {
		name, password, _ := r.BasicAuth()
		return name, name == "operator" && subtle.ConstantTimeCompare([]byte(password), []byte(operatorToken)) == 1
	}
	page := admin.MustNew(admin.Config{Authorize: authorize, WWWAuthenticate: askForPassword})
	metrics, registry := prommetrics.New(), prometheus.NewRegistry()
	registry.MustRegister(metrics)
	observers := []core.Observer{page, metrics}

	s := &server{api: core.MustNew(core.Config{
		Name: "api", Store: store, Observers: observers, Rules: apiRules(), AttachDecision: true,
	})}
	// The edge stands before authentication, so that guessing keys is limited too.
	edge := core.MustNew(core.Config{
		Name: "edge", Store: store, Observers: observers,
		Rules: []core.Rule{{Name: "address", Limit: core.SlidingWindow(3000, time.Minute)}},
	})
	for route, handler := range map[string]http.HandlerFunc{
		routeItems: listItems, routeComplete: s.complete, routeUpload: upload, routeUsage: s.usage,
	} {
		s.Handle(route, chithrottle.Middleware(edge)(authenticate(chithrottle.Middleware(s.api)(handler))))
	}

	s.Handle("/admin", page)
	s.Handle("/admin/", page)
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	s.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if _, ok := authorize(r); !ok {
			w.Header().Set("WWW-Authenticate", askForPassword)
			http.Error(w, "Sign in as an operator.", http.StatusUnauthorized)
			return
		}
		scrape.ServeHTTP(w, r)
	})
	return s
}

// Package conformance is the suite that every adapter passes. Each failure
// states the rule that was broken.
//
// Give [Run] a function that builds a small application in your framework, as
// [App] describes. The package links no framework and no shared store.
package conformance

import (
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

// An App is the parts of an application for you to put together. It has four
// routes, each for every method, and each served by [App.Handle]:
//
//	/notes
//	/items/{id}
//	/group/items/{id}   in a group or sub-router, which has the Group limiter
//	/route/{id}         which alone has the Route limiter
//
// The Global limiter comes before the other two, and covers unknown paths as
// well. No limiter is nil. Leave panics alone, since the suite recovers them.
type App struct {
	Global, Group, Route *core.Limiter
}

// Handle serves every route. Pass its error on as your framework's handlers do,
// to an error handler outside the limiters that calls [App.WriteError].
func (App) Handle(w http.ResponseWriter, r *http.Request) error {
	v := visitOf(r)
	v.ran = true
	if v.handler == nil {
		return answer(http.StatusOK)(w, r)
	}
	return v.handler(w, r)
}

// WriteError answers an error from [App.Handle]. It takes any other error for
// the framework's way of saying 404.
func (App) WriteError(w http.ResponseWriter, err error) {
	status := http.StatusNotFound
	if failure, ok := errors.AsType[statusError](err); ok {
		status = int(failure)
	}
	w.WriteHeader(status)
}

// User stands for authentication. If your framework has a context of its own,
// store the result there under "user", before any limiter. It may be nil.
func (App) User(r *http.Request) any {
	v := visitOf(r)
	v.authenticated = true
	return v.user
}

// Run tests the adapter that build uses, with counts kept in memory. It calls
// build many times, from several goroutines. Most scenarios run in a
// [testing/synctest] bubble, and the rest on loopback and unix sockets.
func Run(t *testing.T, build func(App) http.Handler) {
	run(t, slices.Concat(scenarios, timedScenarios), func(t *testing.T, sc scenario) {
		play := func(t *testing.T) {
			store := memstore.New(memstore.Options{MaxBytes: 1 << 20})
			sc.run(newSubject(t, build, func(*testing.T) stores.Store { return store }, !sc.sockets))
		}
		if sc.sockets {
			play(t)
		} else {
			synctest.Test(t, play)
		}
	})
}

// RunWithStore is like [Run] on a shared store, without the scenarios that
// depend on exact times. It calls open for each instance of an application, so all the stores
// that it returns must reach the same counters. Limiters get random names, and
// can share a server with other tests.
func RunWithStore(t *testing.T, build func(App) http.Handler, open func(*testing.T) stores.Store) {
	run(t, scenarios, func(t *testing.T, sc scenario) { sc.run(newSubject(t, build, open, false)) })
}

type scenario struct {
	name    string
	run     func(*subject)
	sockets bool
}

var scenarios = slices.Concat(
	basicScenarios, headerScenarios, addressScenarios, keyScenarios, bodyScenarios,
	costScenarios, refundScenarios, guardScenarios, socketScenarios,
	unreadableScenarios, routeScenarios, waitScenarios, loginScenarios, overrideScenarios,
	accessLogScenarios, policyScenarios, pathScenarios,
)

// run doesn't use t.Parallel, which would let only as many scenarios wait at
// once as there are processors.
func run(t *testing.T, list []scenario, play func(*testing.T, scenario)) {
	var all sync.WaitGroup
	turns := make(chan struct{}, 8)
	for _, sc := range list {
		turns <- struct{}{}
		all.Go(func() {
			defer func() { <-turns }()
			t.Run(sc.name, func(t *testing.T) { play(t, sc) })
		})
	}
	all.Wait()
}

func newSubject(t *testing.T, build func(App) http.Handler, open func(*testing.T) stores.Store, virtual bool) *subject {
	s := &subject{T: t, build: build, open: open, store: open(t), virtual: virtual, id: rand.Text()}
	t.Cleanup(func() {
		if log := s.log.String(); t.Failed() && log != "" {
			t.Log("the limiters logged:\n" + log)
		}
	})
	return s
}

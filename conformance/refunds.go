package conformance

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

// An ending is a way for a handler to end, with the status that the client gets.
type ending struct {
	name    string
	status  int
	handler handler
}

var endings = []ending{
	{"answers 201", http.StatusCreated, answer(http.StatusCreated)},
	{"answers 404", http.StatusNotFound, answer(http.StatusNotFound)},
	{"answers 500", http.StatusInternalServerError, answer(http.StatusInternalServerError)},
	{"writes nothing", http.StatusOK, func(http.ResponseWriter, *http.Request) error { return nil }},
	{"writes only a status", http.StatusUnauthorized, func(w http.ResponseWriter, _ *http.Request) error {
		w.WriteHeader(http.StatusUnauthorized)
		return nil
	}},
	{"returns an error that becomes a 401", http.StatusUnauthorized, failWith(http.StatusUnauthorized)},
	{"panics", http.StatusInternalServerError, panics},
	{"returns an error that becomes a 503", http.StatusServiceUnavailable, failWith(http.StatusServiceUnavailable)},
	{"returns an error after writing", http.StatusOK, func(w http.ResponseWriter, _ *http.Request) error {
		_, _ = io.WriteString(w, "from the handler")
		return statusError(http.StatusBadGateway)
	}},
	{"returns an error after flushing", http.StatusOK, func(w http.ResponseWriter, _ *http.Request) error {
		_ = http.NewResponseController(w).Flush()
		return statusError(http.StatusBadGateway)
	}},
	{"sets a status after flushing", http.StatusOK, func(w http.ResponseWriter, r *http.Request) error {
		_ = http.NewResponseController(w).Flush()
		return answer(http.StatusBadGateway)(w, r)
	}},
}

func serverError(status int) bool { return status >= http.StatusInternalServerError }

// A statusLog is a RefundIf that remembers what it was asked.
type statusLog struct {
	mu   sync.Mutex
	seen []int
}

func (l *statusLog) refundIf(status int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen = append(l.seen, status)
	return serverError(status)
}

func (l *statusLog) take() (seen []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seen, l.seen = l.seen, nil
	return seen
}

var refundScenarios = []scenario{
	{name: "RefundIf sees the status that the client gets", run: func(s *subject) {
		var log statusLog
		s.everywhere(rules(core.Rule{Limit: hourly(20), RefundIf: log.refundIf}), func(a *site, prefix string) {
			left := 20
			for _, e := range endings {
				r := a.send(prefix+"7", handledBy(e.handler)).handled(e.status, "the client gets the status of a handler that "+e.name).
					leaves(left-1, "the charge comes first, and only what RefundIf picks comes back")
				require.Equal(s, []int{e.status}, log.take(), r.explain("the status that the client gets must be reported, once, when the handler "+e.name))
				if !serverError(e.status) {
					left--
				}
			}
		})
	}},
	{name: "RefundIf sees answers that no handler gave", run: func(s *subject) {
		var log statusLog
		a := s.mount(App{
			Global: s.limiter(rules(core.Rule{Limit: hourly(2), RefundIf: log.refundIf})),
			Route:  s.limiter(rules(core.Rule{Limit: hourly(0)})),
		})
		a.send("/unknown")
		a.send("/route/7")
		a.get().refused("neither was refunded")
		require.Equal(s, []int{http.StatusNotFound, http.StatusTooManyRequests}, log.take(),
			"the router's 404 and a later limiter's 429 must be reported, and the limiter's own refusal not")
	}},
	{name: "a refund is for its own rule", run: func(s *subject) {
		refunded := core.Rule{Name: "refunded", Limit: hourly(5), RefundIf: serverError}
		inner := s.limiter(rules(refunded))
		a := s.mount(App{Global: s.limiter(rules(refunded, core.Rule{Name: "kept", Limit: hourly(5)})), Route: inner})
		a.send("/route/7", handledBy(failWith(http.StatusBadGateway))).handled(http.StatusBadGateway, "the limits have room")
		require.Equal(s, 5, a.peek("refunded", "192.0.2.1").Remaining, "a rule's RefundIf gives its charge back")
		require.Equal(s, 4, a.peek("kept", "192.0.2.1").Remaining, "other rules keep theirs")
		a.limiter = inner
		require.Equal(s, 5, a.peek("refunded", "192.0.2.1").Remaining, "each of two stacked limiters must be told the status")
	}},
	{name: "a charge is given back once", run: func(s *subject) {
		a := s.global(core.Config{AttachDecision: true, Rules: []core.Rule{{Limit: hourly(5), RefundIf: serverError}}})
		require.Equal(s, 2, a.passing(2), "the limit has room")
		a.get(handledBy(func(_ http.ResponseWriter, r *http.Request) error {
			decision := a.limiter.Decision(r.Context())
			assert.NoError(s, decision.Refund(), "the handler's request must carry the decision")
			assert.NoError(s, decision.Refund(), "a second refund does nothing")
			return statusError(http.StatusBadGateway)
		}))
		a.get().leaves(2, "two calls of Refund and a RefundIf give back one charge")
	}},
	{name: "a refund goes through after a hang-up", run: func(s *subject) {
		a := s.global(rules(core.Rule{Limit: hourly(1), RefundIf: serverError}))
		client, hangUp := hangingUp()
		finish := a.hold("/notes", failWith(http.StatusBadGateway), client)
		a.get().refused("the charge stands while the handler runs")
		hangUp()
		finish()
		a.get().passes("a refund takes effect at once, also if its client has gone")
	}},
	{name: "a 200 to an RPC call is never refunded", run: func(s *subject) {
		succeeded := func(status int) bool { return status == http.StatusOK || status == http.StatusBadGateway }
		fresh := func() *site { return s.global(rules(core.Rule{Limit: hourly(2), RefundIf: succeeded})) }
		for _, contentType := range []string{
			"application/grpc", "Application/GRPC+proto", "application/grpc-web-text", "application/connect+json",
		} {
			a, call := fresh(), post(contentType, "")
			a.get(call, handledBy(answer(http.StatusBadGateway))).leaves(1, "a call is charged")
			require.Equal(s, 2, a.passing(4, call), "%s: failures get 200 too, but other statuses are refunded", contentType)
		}
		require.Equal(s, 4, fresh().passing(4, post("application/json", "{}")), "other requests are refunded by their 200")
	}},
	{name: "logins in flight block nobody", run: func(s *subject) {
		a := s.global(rules(core.Rule{
			Limit: hourly(5), Block: core.Block{For: 2 * time.Hour, Max: 24 * time.Hour},
			RefundIf: func(status int) bool { return status == http.StatusOK },
		}))
		var finishes []func() *reply
		for range 5 {
			finishes = append(finishes, a.hold("/notes", answer(http.StatusOK)))
		}
		sixth := a.get().refused("the charges stand while their handlers run")
		if s.virtual { // only young requests are expected to be refunded
			sixth.has(headerRetry, "1", "a refund may make room at any moment")
		}
		for _, finish := range slices.Backward(finishes) {
			finish()
		}
		require.Equal(s, 5, a.passing(5), "a refund that gives the key room again undoes its block")
		for range 5 {
			a.get(handledBy(answer(http.StatusUnauthorized)))
		}
		a.get().refused("the limit is used up").waits(2*time.Hour, "an undone block is no offence")
	}},
	{name: "a refund doesn't reach past a reset", run: func(s *subject) {
		a := s.global(rules(core.Rule{Limit: hourly(1000)}))
		counter := a.limiter.Counter("default", "192.0.2.1")
		a.get().passes("the limit has room")
		decision, err := a.limiter.Charge(s.Context(), counter.WithCost(2))
		require.NoError(s, err)
		require.NoError(s, counter.Reset(s.Context()))
		require.Equal(s, 3, a.passing(3), "the limit has room")
		require.NoError(s, decision.Refund())
		a.get().leaves(996, "a charge from before a reset gives nothing back")
	}},
	{name: "hanging up on a stream earns no refund", run: func(s *subject) {
		var log statusLog
		a := s.global(rules(core.Rule{Limit: hourly(2), RefundIf: log.refundIf}))
		client, hangUp := hangingUp()
		breakOff := func(hangUp func()) handler {
			return func(w http.ResponseWriter, r *http.Request) error {
				_, _ = io.WriteString(w, "most of the answer")
				hangUp()
				return panics(w, r) // as httputil.ReverseProxy does when it can't write
			}
		}
		a.get(handledBy(breakOff(func() {})))
		a.get(handledBy(breakOff(hangUp)), client)
		require.Equal(s, []int{http.StatusInternalServerError, http.StatusOK}, log.take(),
			"a panic must be reported with the status that was sent before it")
	}},
	{name: "hanging up early earns no free request", run: func(s *subject) {
		a := s.global(rules(core.Rule{Limit: hourly(1)}))
		client, hangUp := hangingUp()
		if a.get(client, func(*http.Request) { hangUp() }).ran {
			a.get().refused("a handler never runs uncharged")
		} else {
			a.get(otherClient).passes("a hang-up is no outage")
		}
	}},
}

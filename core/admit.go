package core

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/throttle/throttle/core/internal/guard"
	"github.com/throttle/throttle/core/internal/waitq"
	"github.com/throttle/throttle/stores"
)

// This file has every way that a request can go, and makes every call that decides one.
// Its steps hand on plain values:
//
//	resolve.go  a request or Counters → checks
//	decide.go   checks → a verdict: allowed, refused, or else failed or unchecked in an outage
//	wait.go     a verdict → whether to stand in line, and the refusal of one that is turned away
//	respond.go  a verdict → headers and a Problem
//
// What happens after the handler is in admission.go.

// Admit is for adapters. It decides req and sets the quota headers on w. If ok is
// false it has written the whole answer, and the handler must not run. Otherwise
// pass is nil, or else says what to do around the handler.
func (l *Limiter) Admit(w http.ResponseWriter, req Request) (pass *Pass, ok bool) {
	s := l.borrowScratch()
	defer l.returnScratch(s)
	s.admit(&req)
	if !s.verdict.passes() {
		s.response(w).writeRefusal(&req)
		return nil, false
	}
	s.response(w).setQuotaHeaders()
	return newPass(w, req.HTTP(), &s.checks, &s.verdict), true
}

// AdmitOrProblem is like [Limiter.Admit], but for a request that may not pass it
// only sets the headers, and leaves the status and body to the caller.
func (l *Limiter) AdmitOrProblem(w http.ResponseWriter, req Request) (*Pass, *Problem) {
	s := l.borrowScratch()
	defer l.returnScratch(s)
	s.admit(&req)
	if !s.verdict.passes() {
		return nil, s.response(w).handOver()
	}
	s.response(w).setQuotaHeaders()
	return newPass(w, req.HTTP(), &s.checks, &s.verdict), nil
}

// Allow charges 1 to every rule that names no route for the key given as text, or
// to none. A refusal is no error: see the Decision's Allowed, which is false after an error too.
// A [Global] rule ignores the key. For rules whose keys differ, use
// [Limiter.Charge].
func (l *Limiter) Allow(ctx context.Context, key ...string) (Decision, error) {
	set := l.rules.Load()
	return l.charge(ctx, set, set.appendCounters(make([]Counter, 0, 4), key))
}

// Charge charges all the counters, each at its cost, or none of them. It follows
// Config.Outage. What needs a request isn't called: Skip, Exempt, Cost, RefundIf,
// Challenge and LimitFunc, in whose place a counter needs [Counter.WithLimit].
func (l *Limiter) Charge(ctx context.Context, counters ...Counter) (Decision, error) {
	return l.charge(ctx, l.rules.Load(), counters)
}

func (l *Limiter) charge(ctx context.Context, set *ruleSet, counters []Counter) (Decision, error) {
	s := l.borrowScratch()
	defer l.returnScratch(s)
	cs, v := &s.checks, &s.verdict
	undecided, err := s.prepareCounters(ctx, set, counters)
	if err != nil {
		return Decision{}, err
	}
	if undecided {
		v.decide(ctx, cs, nil)
	}
	observe(ctx, cs, v)
	if v.err != nil {
		return Decision{}, v.err
	}
	return newDecision(ctx, cs, v), nil
}

// Wait is like [Limiter.Allow], but waits for room, behind those who came before on
// this instance. It needs no Queue, since ctx bounds it. Under OutageRefuse it waits
// through an outage too.
//
// The error is nil only if the call was admitted. It is ctx's if that ends. It is
// or wraps a [*Problem], at once, if the key is banned, the cost can never fit, a
// rule with a Block or a Challenge refuses, or the wait is known to pass ctx's
// deadline. In the last case it also wraps [context.DeadlineExceeded].
func (l *Limiter) Wait(ctx context.Context, key ...string) (Decision, error) {
	return l.waitFor(ctx, func(set *ruleSet) []Counter { return set.appendCounters(nil, key) })
}

// WaitFor is like [Limiter.Charge], but waits for room as [Limiter.Wait] does.
func (l *Limiter) WaitFor(ctx context.Context, counters ...Counter) (Decision, error) {
	first := l.rules.Load()
	return l.waitFor(ctx, func(set *ruleSet) []Counter {
		if set == first {
			return counters
		}
		return set.updated(counters)
	})
}

// waitFor waits for the counters that the call wants under the rules of each moment.
func (l *Limiter) waitFor(ctx context.Context, countersUnder func(*ruleSet) []Counter) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, err
	}
	s := l.borrowScratch()
	defer l.returnScratch(s)
	cs, v := &s.checks, &s.verdict
	prepare := func() (undecided bool, err error) {
		set := l.rules.Load()
		return s.prepareCounters(ctx, set, countersUnder(set))
	}
	undecided, err := prepare()
	if err != nil {
		return Decision{}, err
	}
	if undecided {
		s.wait(ctx, nil, prepare)
	}
	observe(ctx, cs, v)

	var d Decision
	if v.err == nil {
		d = newDecision(ctx, cs, v)
	}
	if d.Allowed {
		return d, nil
	}
	problem := problemOf(cs, v, nil)
	if v.waitEnd == WaitTooLong {
		return d, fmt.Errorf("throttle: there will be no room in time (%w): %w", context.DeadlineExceeded, problem)
	}
	return d, cmp.Or(waitq.Ended(ctx), v.err, error(problem))
}

// admit leaves the verdict on an HTTP request in s.
func (s *scratch) admit(req *Request) {
	ctx, cs, v := req.HTTP().Context(), &s.checks, &s.verdict
	if req.HTTP().Method == "PRI" {
		s.limiter.warnOfH2C()
	}
	undecided, err := s.prepareRequest(ctx, req)
	switch {
	case err != nil:
		v.fail(err)
	case !undecided:
	case cs.set.Queue.MaxWait > 0:
		s.wait(ctx, req, func() (bool, error) { return s.prepareRequest(ctx, req) })
	default:
		s.attempt(ctx, req)
	}
	if refused := cs.set.refusedClients; refused != nil && refusesAddress(cs, v) {
		refused.add(s.resolver.client(req))
	}
	observe(ctx, cs, v)
}

// prepareRequest works out req's checks under the rules and bans of now. If that is
// enough to settle the matter, it sets the verdict, and undecided is false.
func (s *scratch) prepareRequest(ctx context.Context, req *Request) (undecided bool, err error) {
	rv, cs, v := &s.resolver, &s.checks, &s.verdict
	set := s.limiter.rules.Load()
	s.begin(set)
	req.inner().Use(set.settings)
	if rv.skips(req) {
		v.reset(OutcomeAllowed)
		return false, nil
	}
	if err := rv.loadOverrides(ctx); err != nil {
		return false, err
	}
	problem := rv.findRules(req)

	// A body is read only once there is no other reason to refuse it.
	if req.HTTP().ContentLength != 0 {
		if ban := rv.findBan(req, (*rule).hasKeyOutsideBody); ban != nil {
			v.refuseBanned(set, ban)
			return false, nil
		}
		if s.refuseEarly(ctx, req) {
			return false, nil
		}
	}
	if ban := rv.findBan(req, anyRule); ban != nil {
		v.refuseBanned(set, ban)
		return false, nil
	}
	if problem == nil {
		problem = rv.resolveRequest(cs, req)
	}
	if problem != nil {
		s.reject(ctx, req, problem)
		return false, nil
	}
	return true, nil
}

// prepareCounters is prepareRequest for a call without HTTP.
func (s *scratch) prepareCounters(ctx context.Context, set *ruleSet, counters []Counter) (undecided bool, err error) {
	s.begin(set)
	if err := s.resolver.loadOverrides(ctx); err != nil {
		return false, err
	}
	ban, err := s.resolver.resolveCounters(&s.checks, counters)
	if err != nil {
		return false, err
	}
	if ban != nil {
		s.verdict.refuseBanned(set, ban)
		return false, nil
	}
	return true, nil
}

// refuseEarly judges a client by its address alone if that was refused before, and
// reports whether it is again. It charges nothing.
func (s *scratch) refuseEarly(ctx context.Context, req *Request) bool {
	rv, cs, v := &s.resolver, &s.checks, &s.verdict
	refused := cs.set.refusedClients
	if refused == nil || !refused.has(rv.client(req)) {
		return false
	}
	rv.resolveAddress(cs, req, (*rule).needsOnlyAddress, stores.Check)
	v.decide(ctx, cs, req)
	if v.refused() {
		return true
	}
	refused.remove(rv.client(req))
	cs.reset(cs.set)
	return false
}

// reject answers a request with problem. If that is the client's fault, it costs 1
// under each rule by address, which may refuse it instead.
func (s *scratch) reject(ctx context.Context, req *Request, problem *Problem) {
	cs, v := &s.checks, &s.verdict
	if problem.Status >= http.StatusInternalServerError {
		v.answerWith(OutcomeFailed, problem)
		return
	}
	s.resolver.resolveAddress(cs, req, (*rule).countsByAddress, stores.Charge)
	v.decide(ctx, cs, req)
	if !v.refused() {
		v.answerWith(OutcomeInvalid, problem)
	}
}

// attempt has the store decide the checks. If only a rule with a Challenge refuses
// them, the request may answer one, and is otherwise offered one. It reports whether
// the verdict is on the request's own checks, so that waiting could change it.
// Req is nil without HTTP.
func (s *scratch) attempt(ctx context.Context, req *Request) (mayChange bool) {
	cs, v := &s.checks, &s.verdict
	v.decide(ctx, cs, req)
	if req == nil || !v.refusedByOne() || cs.list[v.refuser].rule.Challenge == nil {
		return true
	}
	passed, offer, problem := challenge(req, cs, v.refuser, s.resolver.client(req))
	switch {
	case problem != nil:
		s.reject(ctx, req, problem)
		return false
	case offer != nil:
		v.outcome = OutcomeChallenged
		v.challenge = offer
	case passed:
		observeRule(ctx, cs, v, v.refuser, OutcomeSteppedUp)
		cs.remove(v.refuser)
		v.decide(ctx, cs, req)
		if v.outcome == OutcomeAllowed {
			v.outcome = OutcomeSteppedUp
		}
	}
	return true
}

// wait is attempt for a caller that may wait for room: it tries again at each of its
// turns, until the verdict is final. Prepare works the checks out anew.
func (s *scratch) wait(ctx context.Context, req *Request, prepare func() (undecided bool, err error)) {
	rv, cs, v := &s.resolver, &s.checks, &s.verdict
	w := newWaiter(ctx, cs, v, rv.fairKey(cs, req))
	defer w.leave() // a rule's function may panic during its turn

	if w.findsLine() && !s.askUnwaitableRules(ctx) {
		w.joinUnasked(req)
	} else {
		mayChange := s.attempt(ctx, req)
		if v.passes() || !mayChange || !w.joinIfWorthIt(req) {
			w.holdFairSlots()
			return
		}
	}
	for w.awaitTurn() {
		if w.checksAreOld() || rv.isOutdated(ctx) {
			undecided, err := prepare()
			if err != nil {
				v.fail(err)
			}
			w.notePrepared()
			if !undecided {
				w.finish()
				return
			}
		}
		w.beginTurn()
		mayChange := s.attempt(ctx, req)
		if !mayChange || !w.rejoinIfWorthIt() {
			w.finish()
			return
		}
	}
	if !w.hasVerdict {
		v.reset(OutcomeFailed)
		if waitq.Ended(ctx) == nil { // another rule may have a longer wait than the line's
			cs.renew(stores.Check)
			v.decide(ctx, cs, req)
		}
	}
	w.turnAway()
}

// askUnwaitableRules reports whether a rule that is never waited for refuses the checks.
// Left until its turn in another rule's line, a guesser would be paced and not trip the rule.
func (s *scratch) askUnwaitableRules(ctx context.Context) (refused bool) {
	cs := &s.checks
	var only guard.Request // with the other rules, a cached refusal could answer for them all
	for i, op := range cs.Ops {
		if !op.Shadow && !mayBeWaitedFor(cs.list[i].rule.Rule) {
			op.Verb = stores.Check
			only.Ops = append(only.Ops, op)
		}
	}
	if len(only.Ops) == 0 {
		return false
	}
	err := cs.set.store.Decide(ctx, &only)
	return err == nil && outcomeOf(only.Ops) == OutcomeRefused
}

package core

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/throttle/throttle/stores"
)

// A Decision is a limiter's answer to one request. Its methods are safe for
// concurrent use, and go through even if the client has hung up.
type Decision struct {
	Allowed bool
	// RetryAfter is the time until a refused request would pass.
	RetryAfter time.Duration
	// Quotas has an entry for each enforced rule that was looked at, as it stood
	// when the request was decided.
	Quotas []Quota

	admission *admission
}

// A Quota is one key's standing under one rule.
type Quota struct {
	Rule  string
	Limit Limit
	// Used is what counts against the limit, debt included.
	Used int
	// Remaining is never negative. Under Unlimited() it is math.MaxInt.
	Remaining int
	// RetryAfter is the time until this rule has room, or 0 if it has.
	RetryAfter time.Duration
	// BlockedFor is the time until the key's block ends, or 0 if it has none.
	BlockedFor time.Duration
	// Reset is when the quota is whole again.
	Reset time.Time
}

var errNoDecision = errors.New("throttle: this limiter attached no decision to the context; " +
	"set Config.AttachDecision and pass the *http.Request's own context")

type decisionKey struct{ limiter *Limiter }

// Decision returns what l decided for the request whose context is ctx: on Gin
// that is c.Request.Context(), and on Echo c.Request().Context(). It needs
// Config.AttachDecision. Without one it returns the zero Decision, on which
// Settle and Refund fail.
func (l *Limiter) Decision(ctx context.Context) Decision {
	if pass, ok := ctx.Value(decisionKey{l}).(*Pass); ok {
		return pass.decision
	}
	return Decision{}
}

// Settle replaces the request's cost under the named rule with the real one.
// Less gives quota back, and more becomes debt that later requests wait for. It
// may be called again with a new total, as a stream goes on. It does nothing for
// a rule that didn't count the request, or after a refund.
//
// In an outage the change is kept until the store is back. An error from the store
// means that a call timed out, so that the store may not have the real cost.
func (d Decision) Settle(rule string, cost int) error {
	if d.admission == nil {
		return errNoDecision
	}
	r, err := d.admission.set.rule(rule)
	if err != nil {
		return err
	}
	if err := validateCost(cost); err != nil {
		return fmt.Errorf("throttle: %w", err)
	}
	return d.admission.settle(r, int64(cost))
}

// Exhausted reports whether the named rule had nothing left for the request's key
// after the latest Settle or Refund, or else after the decision. It calls no store.
// It is false for a shadow, for slots, and for a rule that didn't count the request.
func (d Decision) Exhausted(rule string) bool {
	if d.admission == nil {
		return false
	}
	r, err := d.admission.set.rule(rule)
	return err == nil && !r.Shadow && d.admission.exhausted(r)
}

// Refund gives back the request's charge under every rule, once, as far as it
// still counts. Concurrent slots stay held until the request ends. It fails
// as Settle does.
func (d Decision) Refund() error {
	if d.admission == nil {
		return errNoDecision
	}
	return d.admission.giveBack(anyRule, false)
}

// Release frees the request's Concurrent slots. Middleware does that itself.
// After Allow, Charge, Wait or WaitFor the caller must, or they stay held.
func (d Decision) Release() {
	if d.admission != nil {
		_ = d.admission.giveBack(func(*rule) bool { return false }, true) // the journal has what failed
	}
}

// newDecision describes the verdict on a call without HTTP.
func newDecision(ctx context.Context, cs *checks, v *verdict) Decision {
	a := new(admission)
	a.begin(ctx, cs, v)
	return Decision{Allowed: v.passes(), RetryAfter: v.retryAfter(), Quotas: quotasOf(cs, v), admission: a}
}

func quotasOf(cs *checks, v *verdict) (quotas []Quota) {
	for i := range cs.list {
		r := cs.list[i].rule
		if standing := v.standing(cs, i); standing != nil && !r.Shadow {
			quotas = append(quotas, newQuota(r.Name, cs.Ops[i].Limit, standing))
		}
	}
	return quotas
}

func newQuota(rule string, limit Limit, standing *stores.Result) Quota {
	return Quota{
		Rule:       rule,
		Limit:      limit,
		Used:       int(min(standing.Used, math.MaxInt)),
		Remaining:  int(min(standing.Remaining, math.MaxInt)),
		RetryAfter: standing.RetryAfter,
		BlockedFor: standing.BlockedFor,
		Reset:      time.UnixMicro(standing.Now).Add(standing.ResetAfter),
	}
}

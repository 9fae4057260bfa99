package core

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/throttle/throttle/core/internal/key"
)

// A Challenger lets a person prove themselves once a rule is exceeded. Package
// challenge has one that keeps its own challenges and one for hosted captchas.
//
// After an error from either method, the request gets a plain 429 and the error
// is logged, unless it comes from [BadRequest].
type Challenger interface {
	// Issue returns what the client needs to answer a new challenge. It becomes
	// the "challenge" member of the 429's body. Nil means that there is none to
	// be had just now.
	Issue(ctx context.Context, scope Scope) (map[string]string, error)
	// Verify reports whether r carries the right answer to a challenge issued
	// for scope. It accepts no answer twice, and leaves r's body whole.
	Verify(r *http.Request, scope Scope) (bool, error)
}

// A Scope is what a challenge is good for.
type Scope struct {
	// Action is the limiter's name.
	Action string
	// Subject stands for the rule and its key, such as an account.
	Subject string
	// Client is the client's address, unmasked.
	Client netip.Addr
}

// challenge verifies req's answer under the check's rule. Without a right one it returns
// what the client needs for a new challenge, if one is to be had, or else the problem
// of a request that is at fault.
func challenge(req *Request, cs *checks, i int, client netip.Addr) (passed bool, offer map[string]string, _ *Problem) {
	r := cs.list[i].rule
	scope := Scope{Action: cs.set.Name, Subject: key.Digest(r.Name, cs.list[i].key), Client: client}
	passed, err := r.Challenge.Verify(req.HTTP(), scope)
	if err == nil && !passed {
		offer, err = r.Challenge.Issue(req.HTTP().Context(), scope)
	}
	if err == nil {
		return passed, offer, nil
	}
	problem := clientsFault(err)
	if problem == nil {
		r.complain("throttle: a challenge failed", err)
	}
	return false, nil, problem
}

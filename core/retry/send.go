package retry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/core"
)

// A Limiter makes attempts wait for a quota of the caller's own. *core.Limiter is
// one, and on a shared store it holds many processes to one quota.
type Limiter interface {
	// Wait returns a nil error only when the attempt is admitted.
	Wait(ctx context.Context, key ...string) (core.Decision, error)
}

// A lateError says that the host's quota has no room in time.
type lateError struct{ retryAfter time.Duration }

func (lateError) Error() string {
	return "retry: this request was not sent, because the server's quota has no room within MaxWait or the deadline"
}

// send makes one attempt, when the quotas allow it. Told is zero if nothing was sent.
func (t *transport) send(req *http.Request, terms terms) (resp *http.Response, told advice, probe bool, err error) {
	turn, decision, err := t.admit(req, terms)
	if err != nil {
		closeBody(req)
		if late, ok := errors.AsType[lateError](err); ok {
			return late.response(req), told, false, nil
		}
		return nil, told, false, err
	}
	defer func() { // also if base panics
		t.pacer.leave(turn, told)
		if t.limiter != nil {
			releaseAfter(req.Context(), resp, decision.Release)
		}
	}()
	if resp, err = t.base.RoundTrip(req); err != nil {
		return nil, told, false, err
	}
	return resp, readAdvice(resp, time.Now()), turn.ticket.probe, nil
}

// admit waits for the host's quota and then for the limiter. In the other order,
// requests that the limiter had spaced out would bunch up behind a reset.
func (t *transport) admit(req *http.Request, terms terms) (*turn, core.Decision, error) {
	for {
		turn := t.pacer.join(hostKey(req.URL), terms)
		var decision core.Decision
		err := t.awaitTurn(req.Context(), turn)
		if err == nil && t.limiter != nil {
			decision, err = t.awaitLimiter(req, terms.sendBy)
		}
		if err == nil && (t.limiter == nil || !t.pacer.overruled(turn)) {
			return turn, decision, nil
		}
		t.pacer.leave(turn, advice{})
		if err != nil {
			return nil, decision, err
		}
		_ = decision.Refund() // a charge that stays errs on the safe side
		decision.Release()
	}
}

// at is time.After for a moment. It sets no timer that is already due, which in a
// testing/synctest bubble can crash the race detector.
func at(moment time.Time) <-chan time.Time {
	if wait := time.Until(moment); wait > 0 {
		return time.After(wait)
	}
	passed := make(chan time.Time)
	close(passed)
	return passed
}

func (t *transport) awaitTurn(ctx context.Context, turn *turn) error {
	select {
	case <-turn.ready:
	default:
		select {
		case <-turn.ready:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-at(turn.sendBy):
			t.pacer.expire(turn)
		}
	}
	if !turn.granted() {
		return lateError{turn.retryAfter}
	}
	return nil
}

func (t *transport) awaitLimiter(req *http.Request, sendBy time.Time) (core.Decision, error) {
	ctx, cancel := context.WithDeadline(req.Context(), sendBy)
	defer cancel()
	decision, err := t.limiter.Wait(ctx, t.key(req)...)
	if err != nil {
		return decision, fmt.Errorf("retry: waiting for Options.Limiter: %w", err)
	}
	return decision, nil
}

// response stands in for the server's refusal, so that callers have one case to handle.
func (e lateError) response(req *http.Request) *http.Response {
	text := e.Error() + "\n"
	return &http.Response{
		Status: "429 Too Many Requests", StatusCode: http.StatusTooManyRequests,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{
			"Content-Type": {"text/plain; charset=utf-8"},
			"Retry-After":  {strconv.FormatInt(int64((e.retryAfter-1)/time.Second)+1, 10)},
		},
		Body: io.NopCloser(strings.NewReader(text)), ContentLength: int64(len(text)),
		Request: req,
	}
}

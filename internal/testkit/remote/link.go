package remote

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/throttle/throttle/stores"
)

// A State is how a link treats the calls that start while it lasts.
type State int

const (
	// Well carries calls out.
	Well State = iota
	// Stalled holds calls until it ends. They then go on in order, even if their callers have given up.
	Stalled
	// Refusing fails calls at once with [ErrRefused].
	Refusing
	// LosingCalls fails calls with [ErrReset], and doesn't carry them out.
	LosingCalls
	// LosingReplies carries calls out, and fails them with [ErrReset].
	LosingReplies
	// States is how many there are.
	States
)

var (
	// ErrRefused is the error of a call that surely changed nothing.
	ErrRefused = fmt.Errorf("connection refused: %w", stores.ErrNotSent)
	// ErrReset is the error of a call that may have been carried out.
	ErrReset = errors.New("connection reset")
)

// A Fault sees each call just before the store does. It may block, and its error fails the call.
type Fault func(ctx context.Context, ops []stores.Op) error

// A Link is a way to a store. Setting its state or its fault replaces both.
type Link struct {
	to      stores.Store
	latency time.Duration

	mu         sync.Mutex
	trouble    trouble
	replyDelay func(answered []stores.Op) time.Duration
	calls      int
	charges    []stores.ID
}

type trouble struct {
	state State
	until time.Time
	held  int // by this stall, so far
	fault Fault
}

// NewLink returns a link that takes latency in each direction. Like a user's
// wrapper, it has only the store's Apply.
func NewLink(to stores.Store, latency time.Duration) *Link {
	return &Link{to: to, latency: latency}
}

// Apply implements [stores.Store].
func (l *Link) Apply(ctx context.Context, ops []stores.Op) error {
	met := l.begin(ops)
	switch met.state {
	case Refusing:
		return ErrRefused
	case Stalled:
		time.Sleep(time.Until(met.until))
	default:
	}
	time.Sleep(l.latency)
	err := l.arrive(ctx, ops, met)
	time.Sleep(l.returnTime(ops))
	return err
}

// begin counts a call, and returns the trouble that it meets.
func (l *Link) begin(ops []stores.Op) trouble {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls++
	if ops[0].Verb == stores.Charge {
		l.charges = append(l.charges, ops[0].ID)
	}
	met := l.trouble
	met.state = l.state()
	// Sleepers that are due together wake in any order, so each is due a nanosecond after the last.
	met.until = met.until.Add(time.Duration(l.trouble.held))
	if met.state == Stalled {
		l.trouble.held++
	}
	return met
}

func (l *Link) arrive(ctx context.Context, ops []stores.Op, met trouble) error {
	switch {
	case met.state == LosingCalls:
		return ErrReset
	case met.state == LosingReplies:
		_ = l.to.Apply(ctx, slices.Clone(ops)) // an error is lost with the results
		return ErrReset
	case met.fault != nil:
		if err := met.fault(ctx, ops); err != nil {
			return err
		}
	}
	return l.to.Apply(ctx, ops)
}

func (l *Link) returnTime(answered []stores.Op) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.replyDelay == nil {
		return l.latency
	}
	return l.latency + l.replyDelay(answered)
}

// State returns the state that a call would meet now.
func (l *Link) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state()
}

func (l *Link) state() State {
	if l.trouble.state != Well && time.Now().Before(l.trouble.until) {
		return l.trouble.state
	}
	return Well
}

func (l *Link) set(next trouble) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trouble = next
}

// Enter puts the link in a state for so long.
func (l *Link) Enter(state State, length time.Duration) {
	l.set(trouble{state: state, until: time.Now().Add(length)})
}

// Stall enters [Stalled].
func (l *Link) Stall(length time.Duration) { l.Enter(Stalled, length) }

// SetFault has every call meet fault.
func (l *Link) SetFault(fault Fault) { l.set(trouble{fault: fault}) }

// FailWith fails every call with err, unless that is nil.
func (l *Link) FailWith(err error) {
	l.SetFault(func(context.Context, []stores.Op) error { return err })
}

// SlowDown makes every call wait before it is carried out.
func (l *Link) SlowDown(by time.Duration) {
	l.SetFault(func(context.Context, []stores.Op) error {
		time.Sleep(by)
		return nil
	})
}

// Recover ends the state and the fault. Calls that they already hold stay held.
func (l *Link) Recover() { l.set(trouble{}) }

// DelayReplies adds to the time that each reply takes, whatever the state or the fault.
func (l *Link) DelayReplies(delay func(answered []stores.Op) time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replyDelay = delay
}

// Calls counts the calls so far, failed ones too.
func (l *Link) Calls() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls
}

// Charges returns the first counter of each call so far that began with a charge.
func (l *Link) Charges() []stores.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.charges)
}

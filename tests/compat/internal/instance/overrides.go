package instance

import (
	"context"
	"time"

	"github.com/throttle/throttle/core"
)

// Operator is who sets every override.
const Operator = "mara"

// An Override is a [core.Override] for a counter.
type Override struct {
	Counter Counter
	Limit   string // as text
	Ban     bool
	For     time.Duration
	Reason  string
}

// A Ban is for a network.
type Ban struct {
	Network, Reason string
	For             time.Duration
}

// An Entry is what both versions must agree on of a [core.OverrideEntry].
type Entry struct {
	Rule, Key, By string
	Limit         string // as text
	Ban           bool
	Since, Until  time.Time
}

// SetOverride gives a key another limit, or bans it.
func (in *Instance) SetOverride(o Override, _ *struct{}) error {
	var limit core.Limit
	if err := limit.UnmarshalText([]byte(o.Limit)); err != nil {
		return err
	}
	ctx := core.WithOperator(context.Background(), Operator)
	return in.counter(o.Counter).SetOverride(ctx, core.Override{Limit: limit, Ban: o.Ban, For: o.For, Reason: o.Reason})
}

// ClearOverride ends a key's override or ban.
func (in *Instance) ClearOverride(c Counter, _ *struct{}) error {
	return in.counter(c).ClearOverride(context.Background())
}

// Ban bans a network.
func (in *Instance) Ban(b Ban, _ *struct{}) error {
	return in.limiter.Ban(context.Background(), b.Network, b.For, b.Reason)
}

// Unban lifts a network's ban.
func (in *Instance) Unban(network string, _ *struct{}) error {
	return in.limiter.Unban(context.Background(), network)
}

// Overrides asks the store for the entries that have a reason.
func (in *Instance) Overrides(reason string, entries *[]Entry) error {
	all, err := in.limiter.Overrides(context.Background())
	for _, e := range all {
		if e.Reason == reason {
			*entries = append(*entries, Entry{e.Rule, e.Key, e.By, e.Limit.String(), e.Ban, e.Since, e.Until})
		}
	}
	return err
}

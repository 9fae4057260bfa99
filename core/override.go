package core

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/core/clientip"
	"github.com/throttle/throttle/core/internal/guard"
	"github.com/throttle/throttle/core/internal/overrides"
	"github.com/throttle/throttle/stores"
)

// An Override gives one key under one rule another limit, or bans it.
type Override struct {
	// Limit replaces the rule's own, or its LimitFunc's. Unlimited() exempts the
	// key. With the same algorithm and period the key keeps its count.
	Limit Limit
	// Ban, instead of Limit, refuses every request that the rule counts under the key.
	Ban bool
	// For is how long the override lasts. 0 means until it is cleared.
	For time.Duration
	// Reason, of up to 200 bytes, is for operators. No client is shown it.
	Reason string
}

// An OverrideEntry is an override or a ban that is in force.
type OverrideEntry struct {
	// ID names the key or network for [Limiter.RemoveOverride].
	ID string
	// Rule is empty for a network's ban.
	Rule string
	// Key is the network, or else the key as [Counter.String] describes it. Like
	// Reason and By it may hold anybody's text, so escape it.
	Key string
	// Limit is zero for a ban, and if this instance lacks its time zone.
	Limit  Limit
	Ban    bool
	Reason string
	// By is the name given to [WithOperator], if any.
	By    string
	Since time.Time
	// Until is zero for an entry that lasts until it is cleared.
	Until time.Time
}

// MaxOverrides is how many overrides and bans a limiter holds.
const MaxOverrides = overrides.Max

// ErrTooManyOverrides is wrapped by the error of a change that would pass [MaxOverrides].
var ErrTooManyOverrides = overrides.ErrFull

const maxNoteBytes = 200

type operatorKey struct{}

// WithOperator returns a context whose overrides and bans are listed as set by
// name, which has up to 200 bytes.
func WithOperator(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, operatorKey{}, name)
}

// SetOverride replaces the key's override. It holds on this limiter at once, and
// on all that have its name and store within two seconds.
//
// A mistake in o is a [*Problem] with status 400. After an error from the store
// the change may or may not have been made, and is safe to repeat. On a store
// that can't hold overrides the error wraps [errors.ErrUnsupported].
func (c Counter) SetOverride(ctx context.Context, o Override) error {
	c = c.current()
	if err := c.validateName(); err != nil {
		return err
	}
	e := overrides.Entry{
		Key:   overrides.SubjectKey(c.subject),
		Kind:  overrides.Ban,
		Rule:  c.rule.Name,
		Label: c.String(),
	}
	if len(e.Label) > maxNoteBytes {
		e.Label = strings.ToValidUTF8(e.Label[:maxNoteBytes], "") + "…"
	}
	if err := c.validateOverride(o); err != nil {
		return err
	}
	if !o.Ban {
		text, err := o.Limit.MarshalText()
		if err != nil {
			return fmt.Errorf("throttle: Override.Limit: %w", err)
		}
		e.Kind = overrides.Limit
		e.Limit = o.Limit
		e.LimitText = string(text)
	}
	return c.limiter.putOverride(ctx, e, o.For, o.Reason)
}

func (c *Counter) validateOverride(o Override) error {
	switch r := c.rule; {
	case c.skipped:
		return badRequestf("Rule %q counts only IPv6 addresses, so it never meets this key.", r.Name)
	case o.Ban && o.Limit != Limit{}:
		return BadRequest("The override has both a Limit and Ban. Keep one of them.")
	case o.Ban && r.Shadow:
		return badRequestf("Rule %q is a shadow, which refuses nobody. Ban the key under another rule.", r.Name)
	case o.Ban:
		return nil
	case guard.IsSlots(o.Limit) && (r.RefundIf != nil || r.Block != Block{}):
		return badRequestf("Rule %q has a RefundIf or a Block, so it can't take a Concurrent limit.", r.Name)
	}
	if err := o.Limit.Validate(); err != nil {
		return badRequestf("The override's limit won't do: %v.", err)
	}
	return nil
}

// ClearOverride ends the key's override or ban, if it has one. It spreads and
// fails as [Counter.SetOverride] does.
func (c Counter) ClearOverride(ctx context.Context) error {
	if err := c.validateName(); err != nil || c.skipped {
		return err
	}
	return c.limiter.clearOverride(ctx, overrides.SubjectKey(c.subject))
}

// Ban refuses every request that the limiter sees from a network, for d, or with
// 0 until [Limiter.Unban]. The network is a CIDR, no wider than /8 or for IPv6
// /16, or an address. An IPv6 address stands for its /64. Config.Exempt and
// Config.Skip win over a ban. It spreads and fails as [Counter.SetOverride] does.
func (l *Limiter) Ban(ctx context.Context, network string, d time.Duration, reason string) error {
	prefix, err := parseNetwork(network)
	if err != nil {
		return err
	}
	label := prefix.String()
	if prefix.IsSingleIP() && prefix.Addr().Is4() {
		label = prefix.Addr().String()
	}
	e := overrides.Entry{Key: overrides.NetworkKey(prefix), Kind: overrides.Ban, Label: label}
	return l.putOverride(ctx, e, d, reason)
}

// Unban lifts the ban on a network, if it has one. Bans on wider and narrower ones stay.
func (l *Limiter) Unban(ctx context.Context, network string) error {
	prefix, err := parseNetwork(network)
	if err != nil {
		return err
	}
	return l.clearOverride(ctx, overrides.NetworkKey(prefix))
}

func parseNetwork(text string) (netip.Prefix, error) {
	prefix, err := clientip.ParseRange(text)
	if err != nil {
		return prefix, badRequestf("The network won't do: %v.", err)
	}
	widest := 8
	if prefix.Addr().Is6() {
		widest = 16
		if !strings.Contains(text, "/") {
			prefix = netip.PrefixFrom(prefix.Addr(), 64).Masked()
		}
	}
	if prefix.Bits() < widest {
		return prefix, badRequestf("The network %v is too wide to ban. Use a /%d or a narrower one.", prefix, widest)
	}
	return prefix, nil
}

// Overrides asks the store for the overrides and bans that are in force, and
// returns them newest first. If that fails, it returns those that this instance
// knows of along with the error.
func (l *Limiter) Overrides(ctx context.Context) ([]OverrideEntry, error) {
	snapshot, err := l.overrides.Latest(ctx, l.rules.Load().documents)
	var list []OverrideEntry
	for _, e := range snapshot.InForce(time.Now().UnixMicro()) {
		list = append(list, newOverrideEntry(e))
	}
	slices.SortFunc(list, func(a, b OverrideEntry) int {
		return cmp.Or(b.Since.Compare(a.Since), cmp.Compare(a.ID, b.ID))
	})
	return list, err
}

func newOverrideEntry(e *overrides.Entry) OverrideEntry {
	entry := OverrideEntry{
		ID: e.Key.String(), Rule: e.Rule, Key: e.Label, Limit: e.Limit, Ban: e.Kind == overrides.Ban,
		Reason: e.Reason, By: e.By, Since: time.UnixMicro(e.Version),
	}
	if e.HasEnd() {
		entry.Until = time.UnixMicro(e.Until)
	}
	return entry
}

// Overrides returns what is in force for the key, as a request would find it: the
// longest ban on a network that holds its address, and its own override or ban.
func (c Counter) Overrides(ctx context.Context) ([]OverrideEntry, error) {
	c = c.current()
	if err := c.validateName(); err != nil {
		return nil, err
	}
	all, err := c.limiter.rules.Load().currentOverrides(ctx)
	if err != nil {
		return nil, err
	}
	var list []OverrideEntry
	for _, e := range []*overrides.Entry{all.NetworkBan(c.client), all.Find(overrides.SubjectKey(c.subject))} {
		if e != nil {
			list = append(list, newOverrideEntry(e))
		}
	}
	return list, nil
}

// RemoveOverride ends the override or ban with this [OverrideEntry] ID, if there
// still is one. It needs neither the key's text nor its rule.
func (l *Limiter) RemoveOverride(ctx context.Context, id string) error {
	key, ok := overrides.ParseKey(strings.TrimSpace(id))
	if !ok {
		return BadRequest("That is not the ID of an override. Take one from the limiter's list.")
	}
	return l.clearOverride(ctx, key)
}

func (l *Limiter) putOverride(ctx context.Context, e overrides.Entry, d time.Duration, reason string) error {
	e.By, _ = ctx.Value(operatorKey{}).(string)
	switch {
	case d != 0 && (d < time.Millisecond || d > stores.MaxPeriod):
		return badRequestf("An override or ban can't last %v. Use a millisecond to ten years, or 0 for no end.", d)
	case len(reason) > maxNoteBytes:
		return badRequestf("The reason has %d bytes. Use at most %d.", len(reason), maxNoteBytes)
	case len(e.By) > maxNoteBytes:
		return badRequestf("The operator's name has %d bytes. Use at most %d.", len(e.By), maxNoteBytes)
	}
	e.Reason = reason
	e.Until = overrides.Never
	if d != 0 {
		e.Until = time.Now().Add(d).UnixMicro()
	}
	return l.overrides.Put(ctx, l.rules.Load().documents, e)
}

func (l *Limiter) clearOverride(ctx context.Context, key overrides.Key) error {
	return l.overrides.Put(ctx, l.rules.Load().documents, overrides.Entry{Key: key, Kind: overrides.Clearing})
}

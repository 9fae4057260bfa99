package storeinfo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/stores"
)

// A Client is a limiter's way to its store, which knows the nodes that are down.
// Package guard has the one implementation.
type Client interface {
	Store() *Caller
	Logger() *slog.Logger
	IsDown(id stores.ID) bool
	// Apply and CallNode fail at once while their node is down.
	Apply(ctx context.Context, op stores.Op) (stores.Result, error)
	CallNode(id stores.ID, call func() error) error
}

// Documents are those that the limiters of one name and secret keep in a shared store.
// Their calls go past any wrapper.
type Documents struct {
	client          Client
	store           *Caller
	limiter, secret string
}

// NewDocuments makes no call.
func NewDocuments(client Client, limiter, secret string) *Documents {
	return &Documents{client: client, store: client.Store(), limiter: limiter, secret: secret}
}

// ID names the document of a kind, or one part of it. IDs are stored, so they must not change.
func (d *Documents) ID(kind string, part ...byte) (id stores.ID) {
	space := key.NewSpace(d.limiter, "\x00"+kind) // no rule has such a name, so no counter has this ID
	hasher := key.NewSharedHasher(d.secret)
	hasher.Subject(&space, part).SetID(&id, stores.Limit{})
	return id
}

// Found reports whether the store is known to hold documents.
func (d *Documents) Found() bool { return d.holder() != nil }

func (d *Documents) holder() stores.DocumentStore { return d.store.abilities.Load().documents }

// Find returns nil once Found is true. It may make a call, to see what that reaches.
func (d *Documents) Find(ctx context.Context) error {
	if d.Found() {
		return nil
	}
	peek := stores.Op{ID: UnusedID(), Verb: stores.Peek, Limit: stores.FixedWindow(1, time.Second)}
	_, err := d.client.Apply(ctx, peek)
	if err != nil || d.Found() {
		return err
	}
	const format = "throttle: a %T can't hold overrides or bans; " +
		"build it on kvstore, make it a stores.DocumentStore, or give a wrapper an Unwrap method: %w"
	return fmt.Errorf(format, d.store.store, errors.ErrUnsupported)
}

// IsDown reports whether the node with that document is.
func (d *Documents) IsDown(id stores.ID) bool { return d.client.IsDown(id) }

// Logger returns the limiter's.
func (d *Documents) Logger() *slog.Logger { return d.client.Logger() }

// Read needs Found, and fails at once while id's node is down.
func (d *Documents) Read(ctx context.Context, id stores.ID) (document stores.Document, err error) {
	err = d.client.CallNode(id, func() error {
		document, err = d.holder().ReadDocument(ctx, d.store.timeout, id)
		return err
	})
	return document, err
}

// Swap is like Read in what it needs and how it fails.
func (d *Documents) Swap(
	ctx context.Context, id stores.ID, old uint64, next stores.Document, ttl time.Duration,
) (swapped bool, err error) {
	err = d.client.CallNode(id, func() error {
		swapped, err = d.holder().SwapDocument(ctx, d.store.timeout, id, old, next, ttl)
		return err
	})
	return swapped, err
}

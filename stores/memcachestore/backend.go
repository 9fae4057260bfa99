package memcachestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/kvstore"
)

// With defaultConns, twelve busy instances fit the 1,024 connections that a server takes by default.
const defaultConns, minConns = 80, 8

var errNoCAS = fmt.Errorf("the server has compare-and-swap turned off; %w: start it without -C",
	stores.ErrMisconfigured)

type backend struct {
	client  *memcache.Client
	prefix  string
	servers memcache.ServerSelector // nil if all count as one
	pools   sync.Map                // node name → *pool
}

// conns returns how many connections to a server the client keeps, and how many
// updates may use.
func (b *backend) conns() (kept, most int) {
	if idle := b.client.MaxIdleConns; idle > 0 {
		return idle, max(idle, minConns)
	}
	return memcache.DefaultMaxIdleConns, defaultConns
}

// Capacity lets an update wait behind each that runs, so that no connection lies idle.
func (b *backend) Capacity() kvstore.Capacity {
	_, most := b.conns()
	return kvstore.Capacity{Updates: 2 * most, OneID: true}
}

func (b *backend) poolFor(id stores.ID) *pool {
	node := b.node(id)
	p, ok := b.pools.Load(node)
	if !ok {
		kept, most := b.conns()
		p, _ = b.pools.LoadOrStore(node, &pool{kept: kept, most: most})
	}
	return p.(*pool)
}

func (b *backend) ReadAll(ctx context.Context, ids []stores.ID) (kvstore.Clock, []kvstore.Snapshot, error) {
	var snapshots []kvstore.Snapshot
	err := b.poolFor(ids[0]).doNow(ctx, func(bool) (err error) {
		snapshots, err = b.read(ids)
		return err
	})
	return kvstore.Clock{Now: time.Now(), Local: true}, snapshots, explain(err)
}

func (b *backend) Update(ctx context.Context, batch kvstore.Batch) error {
	return explain(b.poolFor(batch.IDs[0]).do(ctx, func(proven bool) error {
		if !proven {
			// The connection may be new, or closed for idleness. A read can find
			// that out and try again, which a write can't.
			batch.Snapshot = nil
		}
		return b.swap(ctx, batch)
	}))
}

func explain(err error) error {
	if _, ok := errors.AsType[*memcache.ConnectTimeoutError](err); ok {
		err = fmt.Errorf("%w: %w", err, os.ErrDeadlineExceeded)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, memcache.ErrCASConflict),
		errors.Is(err, memcache.ErrNotStored),
		errors.Is(err, memcache.ErrCacheMiss):
		return kvstore.ErrConflict
	default:
		return fmt.Errorf("memcachestore: %w", err)
	}
}

func (b *backend) swap(ctx context.Context, batch kvstore.Batch) error {
	found := batch.Snapshot
	if found == nil {
		snapshots, err := b.read(batch.IDs)
		if err != nil {
			return err
		}
		found = &snapshots[0]
	}
	now := time.Now()
	writes := batch.Change(kvstore.Clock{Now: now, Local: true}, [][]byte{found.Value})
	if len(writes) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return notSent(err) // the callers have been answered without us
	}
	write := b.client.CompareAndSwap
	if found.Version == 0 {
		write = b.client.Add
	}
	err := write(&memcache.Item{
		Key:        b.key(batch.IDs[0]),
		Value:      writes[0].Value,
		Expiration: expiration(now, writes[0].TTL),
		CasID:      found.Version,
	})
	if wasNotStored(err) {
		return notSent(err)
	}
	return err
}

func notSent(err error) error { return fmt.Errorf("%w; %w", err, stores.ErrNotSent) }

// wasTurnedAway knows a call that didn't run, since the server had no room for its
// connection. The server says so and hangs up, which may cut a long command short.
func wasTurnedAway(err error) bool {
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return opErr.Op == "write" && wasClosed(err)
	}
	return err != nil && strings.Contains(err.Error(), "ERROR Too many open connections")
}

func wasClosed(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// wasNotStored knows a write that found no connection, or no room on the server.
func wasNotStored(err error) bool {
	if err == nil {
		return false
	}
	_, slowToConnect := errors.AsType[*memcache.ConnectTimeoutError](err)
	opErr, ok := errors.AsType[*net.OpError](err)
	notConnected := slowToConnect || ok && opErr.Op == "dial"
	return notConnected || wasTurnedAway(err) || strings.Contains(err.Error(), "SERVER_ERROR out of memory")
}

// read gives an ID without an item the version 0, which Memcached never uses.
func (b *backend) read(ids []stores.ID) ([]kvstore.Snapshot, error) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = b.key(id)
	}
	items, err := b.get(keys)
	if err != nil {
		return nil, err
	}
	snapshots := make([]kvstore.Snapshot, len(ids))
	for i, key := range keys {
		if item := items[key]; item != nil {
			if item.CasID == 0 {
				return nil, errNoCAS
			}
			snapshots[i] = kvstore.Snapshot{Value: item.Value, Version: item.CasID}
		}
	}
	return snapshots, nil
}

// get tries again on another connection after one that the server has closed,
// as a restart leaves all idle ones.
func (b *backend) get(keys []string) (map[string]*memcache.Item, error) {
	for idle := max(b.client.MaxIdleConns, memcache.DefaultMaxIdleConns); ; idle-- {
		items, err := b.getOnce(keys)
		if !wasClosed(err) || idle == 0 {
			return items, err
		}
	}
}

// getOnce keeps a single key from GetMulti, which starts a goroutine. While that
// one hands over, its connection lies idle, and the client may close it.
func (b *backend) getOnce(keys []string) (map[string]*memcache.Item, error) {
	if len(keys) > 1 {
		return b.client.GetMulti(keys)
	}
	item, err := b.client.Get(keys[0])
	if errors.Is(err, memcache.ErrCacheMiss) {
		return nil, nil
	}
	return map[string]*memcache.Item{keys[0]: item}, err
}

// expiration returns Memcached's form of ttl.
func expiration(now time.Time, ttl time.Duration) int32 {
	const (
		atOnce, never = -1, 0
		day           = 24 * 60 * 60
	)
	// The server's clock ticks once a second, so an item can go a second early.
	seconds := int64((ttl+time.Second-1)/time.Second) + 1
	// Above 30 days the number is read as a date, on a clock that may not be ours.
	date := now.Unix() + seconds + day
	switch {
	case ttl <= 0:
		return atOnce // unlike a delete, this is still a compare-and-swap
	case seconds <= 30*day:
		return int32(seconds)
	case date <= math.MaxInt32:
		return int32(date)
	default:
		return never
	}
}

func (b *backend) Describe() string { return "Memcached" }

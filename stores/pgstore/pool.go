package pgstore

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/throttle/throttle/stores/kvstore"
)

const (
	// connectGrace is how long a connection may take after its trip has been given up.
	connectGrace = 5 * time.Second
	// maxDrought is how long a pool may give the store nothing before that is the
	// server's fault. database/sql can't tell connections that are busy from those
	// stuck on a frozen server, but busy ones come back while requests are turned away.
	maxDrought = 6 * time.Second
)

// A pool gets connections from a database that the application may use too.
type pool struct {
	// connecting is held by the one wait for a connection that may outlast its trip.
	connecting sync.Mutex

	mu sync.Mutex
	// The first and the latest time that a trip was seen waiting, since one got a connection.
	droughtBegan, droughtSeen time.Time
}

func (p *pool) connect(ctx context.Context, db *sql.DB) (*sql.Conn, error) {
	before := db.Stats()
	kvstore.WatchPool(ctx, func() bool {
		now := db.Stats()
		// If nobody has had to wait, the trip is opening a connection itself.
		return now.WaitCount > before.WaitCount && now.InUse >= now.MaxOpenConnections && p.mayYetGive()
	})
	get := db.Conn
	if before.Idle == 0 && p.connecting.TryLock() {
		defer p.connecting.Unlock()
		get = func(ctx context.Context) (*sql.Conn, error) { return connectPatiently(ctx, db) }
	}
	conn, err := get(ctx)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	p.droughtSeen = time.Time{}
	p.mu.Unlock()
	if err := ctx.Err(); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// connectPatiently goes on after ctx has ended, so that a late connection is left
// in the pool. Otherwise a server that is slow to greet would never be reached.
func connectPatiently(ctx context.Context, db *sql.DB) (*sql.Conn, error) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(connectGrace, cancel) })()
	return db.Conn(patient)
}

// mayYetGive notes that a trip is waiting, and reports whether the drought is still short.
func (p *pool) mayYetGive() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.droughtSeen) > maxDrought {
		p.droughtBegan = now
	}
	p.droughtSeen = now
	return now.Sub(p.droughtBegan) < maxDrought
}

package pgstore

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/kvstore"
)

// ReadDocument implements [stores.DocumentStore].
func (s *Store) ReadDocument(ctx context.Context, timeout time.Duration, id stores.ID) (stores.Document, error) {
	return s.Queued.(stores.DocumentStore).ReadDocument(ctx, timeout, id)
}

// SwapDocument implements [stores.DocumentStore].
func (s *Store) SwapDocument(
	ctx context.Context, timeout time.Duration, id stores.ID, old uint64, next stores.Document, ttl time.Duration,
) (bool, error) {
	return s.Queued.(stores.DocumentStore).SwapDocument(ctx, timeout, id, old, next, ttl)
}

// Every instance reads one row each second. Locking it would have them wait for
// one another, and leave a dead row behind each time.
const readSQL = `SELECT (SELECT state FROM %s WHERE id = $1::text::uuid), ` + nowSQL

// read carries out a ReadOnly batch. Like begin, it tries again on another
// connection after one that fails without a word from the server.
func (b *backend) read(ctx context.Context, batch kvstore.Batch) error {
	for idle := b.db.Stats().Idle; ; idle-- {
		conn, err := b.pool.connect(ctx, b.db)
		if err != nil {
			return err
		}
		kvstore.Progress(ctx)
		err = b.readOn(ctx, conn, batch)
		refused := sqlState(err) != "" && sqlState(err) != adminShutdown
		(&transaction{conn: conn, ended: err == nil || refused}).release()
		if err == nil || refused || idle == 0 || ctx.Err() != nil {
			return err
		}
	}
}

func (b *backend) readOn(ctx context.Context, conn *sql.Conn, batch kvstore.Batch) error {
	var value []byte
	var now int64
	id := hex.EncodeToString(batch.IDs[0][:])
	err := conn.QueryRowContext(ctx, fmt.Sprintf(readSQL, b.table), id).Scan(&value, &now)
	if err == nil {
		batch.Change(kvstore.Clock{Now: time.UnixMicro(now)}, [][]byte{value})
	}
	return err
}

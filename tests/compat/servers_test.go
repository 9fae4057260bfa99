package compat

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/pgstore"
	"github.com/throttle/throttle/stores/redisstore"
)

// patience keeps a loaded machine from looking like an outage.
const patience = 30 * time.Second

// A server is a real one that runs on the clock of a synctest bubble, since
// stored times are absolute. Its client lives in the bubble too.
type server interface {
	// load replaces all that the server holds.
	load(t *testing.T, r recording)
	store(prefix string) stores.Store
	// followClock is called whenever the bubble's time has moved.
	followClock(t *testing.T)
}

type serverKind struct {
	name    string
	start   func(*testing.T) (addr string)
	connect func(t *testing.T, addr string) server
}

var servers = []serverKind{
	{"redis", func(t *testing.T) string { return testserver.Redis(t).Addr }, connectRedis},
	{"postgresql", func(t *testing.T) string { return testserver.Postgres(t).DSN }, connectPostgres},
	{"memcached", func(t *testing.T) string { return testserver.Memcached(t).Addr }, connectMemcached},
}

func (e entry) bytes(t *testing.T) []byte {
	value, err := hex.DecodeString(e.Value)
	require.NoError(t, err)
	return value
}

type redisServer struct{ client *redis.Client }

func connectRedis(t *testing.T, addr string) server {
	client := redis.NewClient(&redis.Options{Addr: addr, DialTimeout: patience, ReadTimeout: patience})
	client.AddHook(scriptClock{})
	t.Cleanup(func() { client.Close() })
	return redisServer{client}
}

func (s redisServer) load(t *testing.T, r recording) {
	require.NoError(t, s.client.FlushAll(t.Context()).Err())
	for _, e := range r.Entries {
		require.NoError(t, s.client.Set(t.Context(), e.Key, e.bytes(t), time.Hour).Err())
	}
}

func (s redisServer) store(prefix string) stores.Store {
	return redisstore.New(s.client, redisstore.Options{Prefix: prefix})
}

func (redisServer) followClock(*testing.T) {}

// scriptClock gives each script the time as ARGV[2], which it takes over the server's.
type scriptClock struct{}

func (scriptClock) DialHook(next redis.DialHook) redis.DialHook { return next }

func (scriptClock) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next // a lone caller's script is in no pipeline
}

func (scriptClock) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "eval" && cmd.Name() != "evalsha" {
			return next(ctx, cmd)
		}
		args := append(slices.Clone(cmd.Args()), time.Now().UnixMicro())
		if cmd, ok := cmd.(interface{ SetVal(any) }); ok {
			timed := redis.NewCmd(ctx, args...)
			err := next(ctx, timed)
			cmd.SetVal(timed.Val())
			return err
		}
		timed := redis.NewStringCmd(ctx, args...) // the first release's script, when it is recorded
		err := next(ctx, timed)
		cmd.(interface{ SetVal(string) }).SetVal(timed.Val())
		return err
	}
}

// postgresServer hides the built-in clock_timestamp behind one of its own.
type postgresServer struct{ db *sql.DB }

func connectPostgres(t *testing.T, dsn string) server {
	db := testserver.OpenPostgres(t, dsn+"&search_path=public,pg_catalog")
	t.Cleanup(synctest.Wait) // for the store's sweep
	return postgresServer{db}
}

func (s postgresServer) exec(t *testing.T, statement string, args ...any) {
	_, err := s.db.ExecContext(t.Context(), statement, args...)
	require.NoError(t, err)
}

func (s postgresServer) load(t *testing.T, r recording) {
	s.exec(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public;"+r.Schema)
	for _, e := range r.Entries {
		s.exec(t, fmt.Sprintf("INSERT INTO %q (id, expires, state) VALUES ($1, $2, $3)", r.Table), e.Key, e.Expires, e.bytes(t))
	}
	// Applications do this at each start, and a later release may migrate here.
	require.NoError(t, pgstore.New(s.db, pgstore.Options{Prefix: r.Prefix}).Migrate(t.Context()))
}

func (s postgresServer) store(prefix string) stores.Store {
	return pgstore.New(s.db, pgstore.Options{Prefix: prefix})
}

func (s postgresServer) followClock(t *testing.T) {
	s.exec(t, fmt.Sprintf(`CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz
		LANGUAGE sql AS $$ SELECT '%s'::timestamptz $$`, time.Now().Format(time.RFC3339Nano)))
}

// memcachedServer needs no help with the time: its store reads the process's clock.
type memcachedServer struct{ client *memcache.Client }

func connectMemcached(t *testing.T, addr string) server {
	client := memcache.New(addr)
	client.Timeout = patience
	t.Cleanup(func() { client.Close() })
	return memcachedServer{client}
}

func (s memcachedServer) load(t *testing.T, r recording) {
	require.NoError(t, s.client.FlushAll())
	for _, e := range r.Entries {
		require.NoError(t, s.client.Set(&memcache.Item{Key: e.Key, Value: e.bytes(t)}))
	}
}

func (s memcachedServer) store(prefix string) stores.Store {
	return memcachestore.New(s.client, memcachestore.Options{Prefix: prefix})
}

func (memcachedServer) followClock(*testing.T) {}

package compat

import (
	"bufio"
	"context"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/pgstore"
)

var into = flag.String("into", "", "the folder for the recordings")

// TestRecord compiles only against a release. The script beside it runs it.
func TestRecord(t *testing.T) {
	for _, server := range servers {
		addr, recordings := server.start(t), map[string]recording{}
		for name, history := range histories() {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, server.connect(t, addr), recording{Prefix: prefixes[name]})
				spy := &spy{Queued: s.store.(stores.Queued)}
				s.store = spy
				history(s)
				synctest.Wait()
				s.ID, s.Receipt = hex.EncodeToString(spy.last.ID[:]), spy.last.Result.Receipt
				switch server := s.server.(type) {
				case redisServer:
					dumpRedis(s, server)
				case postgresServer:
					dumpPostgres(s, server)
				case memcachedServer:
					dumpMemcached(s, server, addr)
				}
				require.NotEmpty(t, s.Entries, name)
				slices.SortFunc(s.Entries, func(a, b entry) int { return strings.Compare(a.Key, b.Key) })
				recordings[name] = s.recording
			})
		}
		text, err := json.MarshalIndent(recordings, "", "\t")
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(*into, server.name+".json"), append(text, '\n'), 0o644))
	}
}

// A spy notes a limiter's last charge.
type spy struct {
	stores.Queued
	last stores.Op
}

func (s *spy) Unwrap() stores.Store { return s.Queued }

func (s *spy) ApplyWithin(ctx context.Context, timeout time.Duration, ops []stores.Op) error {
	err := s.Queued.ApplyWithin(ctx, timeout, ops)
	if ops[0].Verb == stores.Charge {
		s.last = ops[0]
	}
	return err
}

func dumpRedis(s *site, server redisServer) {
	keys, err := server.client.Keys(s.Context(), "*").Result()
	require.NoError(s, err)
	for _, key := range keys {
		value, err := server.client.Get(s.Context(), key).Bytes()
		require.NoError(s, err)
		s.Entries = append(s.Entries, entry{Key: key, Value: hex.EncodeToString(value)})
	}
}

func dumpPostgres(s *site, server postgresServer) {
	s.Schema = pgstore.New(server.db, pgstore.Options{Prefix: s.Prefix}).SchemaSQL()
	require.NoError(s, server.db.QueryRow("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").Scan(&s.Table))
	rows, err := server.db.Query(fmt.Sprintf("SELECT id::text, expires, encode(state, 'hex') FROM %q", s.Table))
	require.NoError(s, err)
	for rows.Next() {
		var e entry
		require.NoError(s, rows.Scan(&e.Key, &e.Expires, &e.Value))
		s.Entries = append(s.Entries, e)
	}
	require.NoError(s, rows.Err())
}

func dumpMemcached(s *site, server memcachedServer, addr string) {
	conn, err := net.Dial("tcp", addr)
	require.NoError(s, err)
	defer conn.Close()
	fmt.Fprint(conn, "lru_crawler metadump hash\r\n")
	for lines := bufio.NewScanner(conn); lines.Scan() && lines.Text() != "END"; {
		escaped, ok := strings.CutPrefix(strings.Fields(lines.Text())[0], "key=")
		require.True(s, ok, lines.Text())
		key, err := url.PathUnescape(escaped)
		require.NoError(s, err)
		item, err := server.client.Get(key)
		require.NoError(s, err)
		s.Entries = append(s.Entries, entry{Key: key, Value: hex.EncodeToString(item.Value)})
	}
}

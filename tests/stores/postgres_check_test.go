package stores_test

import (
	"log/slog"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/pgstore"
)

func checkNamesEachFault(f *fixture) {
	limiterOn := func(dsn string, options pgstore.Options) (*core.Limiter, *pgstore.Store) {
		store := pgstore.New(testserver.OpenPostgres(f.T, dsn), options)
		return core.MustNew(core.Config{
			Name: "api", Store: store, Rules: []core.Rule{{Limit: core.FixedWindow(5, time.Hour)}},
			StoreTimeout: patience, Outage: core.OutageRefuse, Logger: slog.New(slog.DiscardHandler),
		}), store
	}
	requireFault := func(dsn string, options pgstore.Options, want string) {
		f.Helper()
		limiter, _ := limiterOn(dsn, options)
		_, err := limiter.Check(f.Context())
		require.ErrorIs(f, err, stores.ErrMisconfigured)
		require.ErrorContains(f, err, want)
	}
	run := func(statement string) {
		_, err := f.db.ExecContext(f.Context(), statement)
		require.NoError(f, err)
	}
	owner, role := f.dsn, strings.Replace(f.dsn, "postgres@", "checked@", 1)
	requireFault(role, f.options, "user and password")
	requireFault(strings.Replace(owner, "/postgres?", "/other?", 1), f.options, "create the database")
	requireFault(owner, pgstore.Options{Schema: "absent"}, "create the schema")
	run("CREATE TABLE taken_v1 (name text)")
	requireFault(owner, pgstore.Options{Prefix: "taken"}, "set Options.Prefix")

	run("CREATE ROLE checked LOGIN")
	requireFault(role, f.options, "lacks SELECT, INSERT, UPDATE, DELETE")
	run("GRANT SELECT, INSERT, UPDATE ON " + f.table + " TO checked")
	requireFault(role, f.options, "lacks DELETE on")
	run("GRANT DELETE ON " + f.table + " TO checked")
	limiter, _ := limiterOn(role, f.options)
	unknown, err := limiter.Check(f.Context())
	require.NoError(f, err)
	assert.Empty(f, unknown)

	late := pgstore.Options{Prefix: "late"}
	requireFault(owner, late, "call Migrate")
	limiter, store := limiterOn(owner, late)
	admitted := func() bool {
		decision, err := limiter.Allow(f.Context(), "192.0.2.1")
		return err == nil && decision.Allowed
	}
	require.False(f, admitted())
	require.NoError(f, store.Migrate(f.Context()))
	require.Eventually(f, admitted, patience, 10*time.Millisecond)
}

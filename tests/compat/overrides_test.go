package compat

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/tests/compat/internal/instance"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores/pgstore"
)

// PostgreSQL is the one store on which an instance touches rows that it didn't ask for.
func TestReleasedInstanceWorksBesideOverrides(t *testing.T) {
	server := testserver.Postgres(t)
	db := server.DB()
	start := func() *core.Limiter {
		return core.MustNew(core.Config{
			Name: "api", Store: pgstore.New(db, pgstore.Options{}), StoreTimeout: patience,
			Rules: []core.Rule{{Name: "plain", Limit: core.Unlimited()}},
		})
	}
	require.NoError(t, pgstore.New(db, pgstore.Options{}).Migrate(t.Context()))
	require.NoError(t, start().Counter("plain", "ann").SetOverride(t.Context(), core.Override{Limit: core.FixedWindow(100, 24*time.Hour)}))
	_, err := db.Exec("INSERT INTO throttle_v1 VALUES (gen_random_uuid(), 1, '')")
	require.NoError(t, err)

	released := view{t, startReleased(t, buildReleased(t), "postgresql", server.DSN, "UTC"), instance.Counter{Rule: "plain", Limit: "fixed window", Key: "ann"}}
	released.spend(3)
	assert.Equal(t, 37, released.remaining())
	require.Eventually(t, func() bool {
		var expired int
		return db.QueryRow("SELECT count(*) FROM throttle_v1 WHERE expires = 1").Scan(&expired) == nil && expired == 0
	}, patience, 20*time.Millisecond, "its first decision sets off a sweep")

	quota, err := start().Counter("plain", "ann").Peek(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 97, quota.Remaining)
}

package frameworks_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/admin"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores/redisstore"
)

// A shownStore is what the page's state says of a limiter's store.
type shownStore struct {
	Name     string
	Status   string
	InOutage string `json:"in_outage"`
	Down     []struct {
		Cause         string
		Misconfigured bool
	}
}

// watching returns a page that watches a limiter for each config, all on one store in redis.
func watching(t *testing.T, redis *testserver.RedisServer, configs ...core.Config) *admin.Handler {
	page := admin.MustNew(admin.Config{
		Authorize: func(*http.Request) (string, bool) { return "on-call", true },
		Logger:    slog.New(slog.DiscardHandler),
	})
	store := redisstore.New(redis.Client(), redisstore.Options{})
	for _, config := range configs {
		config.Store = store
		config.Rules = []core.Rule{{Limit: core.FixedWindow(1, time.Hour)}}
		config.Observers = []core.Observer{page}
		config.Logger = slog.New(slog.DiscardHandler)
		limiter := core.MustNew(config)
		t.Cleanup(func() { runtime.KeepAlive(limiter) }) // the page forgets one that is dropped
	}
	return page
}

// awaitStore waits until the page's ith limiter has a store that is as wanted.
func awaitStore(t *testing.T, page http.Handler, i int, wanted func(shownStore) bool) shownStore {
	t.Helper()
	var shown shownStore
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var state struct{ Limiters []struct{ Store shownStore } }
		require.NoError(t, json.NewDecoder(send(page, http.MethodGet, "/?api=state", "").Body).Decode(&state))
		shown = state.Limiters[i].Store
		assert.True(t, wanted(shown), "%+v", shown)
	}, time.Minute, 20*time.Millisecond)
	return shown
}

func isDown(store shownStore) bool { return store.Status == "down" && len(store.Down) == 1 }

func TestAdminPageTellsRedissOutageFromAWrongSetting(t *testing.T) {
	t.Parallel()
	redis := testserver.Redis(t)
	page := watching(t, redis, core.Config{Name: "api", StoreTimeout: 10 * time.Second})

	redis.Do("CONFIG", "SET", "min-replicas-to-write", "1") // fails every write at once
	reset := send(page, http.MethodPost, "/?api=reset", `{"limiter":"api","key":["192.0.2.1"]}`)
	assert.Equal(t, http.StatusServiceUnavailable, reset.Code)
	outage := awaitStore(t, page, 0, isDown).Down[0]
	assert.Contains(t, outage.Cause, "NOREPLICAS")
	assert.False(t, outage.Misconfigured)

	redis.Do("ACL", "SETUSER", "default", "-evalsha")
	shown := awaitStore(t, page, 0, func(store shownStore) bool { return isDown(store) && store.Down[0].Misconfigured })
	assert.Contains(t, shown.Down[0].Cause, "give the user the ACL")

	redis.Do("ACL", "SETUSER", "default", "+evalsha")
	redis.Do("CONFIG", "SET", "min-replicas-to-write", "0")
	awaitStore(t, page, 0, func(store shownStore) bool { return len(store.Down) == 0 })
}

func TestAdminPageShowsAStoppedRedisForEveryLimiter(t *testing.T) {
	t.Parallel()
	redis := testserver.Redis(t)
	page := watching(t, redis,
		core.Config{Name: "api"},
		core.Config{Name: "patient", StoreTimeout: 400 * time.Millisecond, Outage: core.OutageRefuse},
	)
	redis.Kill()
	for i, inOutage := range []string{"fall_back", "refuse"} {
		shown := awaitStore(t, page, i, func(store shownStore) bool {
			return isDown(store) && strings.Contains(store.Down[0].Cause, "connection refused")
		})
		assert.Equal(t, "Redis at "+redis.Addr, shown.Name)
		assert.Equal(t, inOutage, shown.InOutage)
	}
}

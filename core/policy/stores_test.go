package policy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core/policy"
	"github.com/throttle/throttle/internal/testkit/remote"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

func TestEachLimiterHasItsStore(t *testing.T) {
	a := load(t, api("limit: 1/s"))
	a.save(`fallback_max_bytes: 1 MiB
limiters:
  usual: {preset: api}
  billed: {preset: api, store: billing}
  local: {store: Memory, outage: refuse, store_timeout: 1s, rules: {limit: 2/hour, overshoot: 5}}
`)
	usual, billing := remote.New(t), remote.New(t)
	options := policy.Options{
		Store: usual, Stores: map[string]stores.Store{"billing": billing}, Secret: "0123456789abcdef",
	}
	var err error
	a.Policy, err = policy.Load(a.path, options)
	require.NoError(t, err)
	assert.Same(t, usual, a.Limiter("usual").Store())
	assert.Same(t, billing, a.Limiter("billed").Store())
	assert.False(t, a.Limiter("local").Health().Shared)
	assert.Equal(t, 2, a.admitted("local", "GET /"), "settings for a shared store change nothing in memory")

	options.Stores["billing"] = (*memstore.Store)(nil)
	_, err = policy.Load(a.path, options)
	assert.ErrorContains(t, err, `Options.Stores["billing"] is nil`)
}

func TestAReloadCannotChangeAStoreInUse(t *testing.T) {
	file := func(used, unused string, n int) string {
		const text = "limiters:\n  api:\n    rules: {limit: %d/s}\n    %s\n  later: {preset: api, store: %s}\n"
		return fmt.Sprintf(text, n, used, unused)
	}
	a := load(t, file("store: one", "other", 1))
	store := a.Limiter("api").Store()
	assert.ErrorContains(t, a.reload(file("store: memory", "other", 2)),
		`:4: limiters.api.store: a reload can't change the store from "one" to "memory"`)
	assert.ErrorContains(t, a.reload(file("", "other", 2)),
		`:2: limiters.api: a reload can't change the store from "one" to Options.Store`)
	assert.Equal(t, 1, a.limit("api"))

	require.NoError(t, a.reload(file("store: same", "one", 2)))
	assert.Equal(t, 2, a.limit("api"))
	assert.Same(t, store, a.Limiter("later").Store())
}

package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
	"github.com/throttle/throttle/stores"
)

func TestDocumentIsFollowedToAnotherNode(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t)
	from, to, store := c.Nodes[0], c.Nodes[1], open(c.Client())
	id := idOn(t, store, from)
	slot := from.Do("CLUSTER", "KEYSLOT", store.Key(id))
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", from.Do("CLUSTER", "MYID"))
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", to.Do("CLUSTER", "MYID"))

	want := stores.Document{Version: 1, Data: []byte("data")}
	swapped, err := store.SwapDocument(t.Context(), long, id, 0, want, time.Hour)
	require.NoError(t, err)
	assert.True(t, swapped)
	got, err := store.ReadDocument(t.Context(), long, id)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.Equal(t, "1", to.Do("DBSIZE"))
}

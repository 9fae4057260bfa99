package redisstore_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/internal/testkit/testserver/faultproxy"
	"github.com/throttle/throttle/internal/testkit/testserver/process"
	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/redisstore"
)

// jam holds both of the store's trips, so that further calls wait.
func jam(t *testing.T, store patient, proxy *faultproxy.Proxy) (release func()) {
	release = proxy.HoldReplies()
	t.Cleanup(release)
	for trips := 1; trips <= 2; trips++ {
		start(t.Context(), store, charge(newID(), hundred))
		awaitLoad(t, store, trips, 0)
	}
	return release
}

func TestWaitingCallsShareAScript(t *testing.T) {
	t.Parallel()
	store, proxy := proxied(t)
	apply(t, store, pair()...) // has the server probed
	awaitLoad(t, store, 0, 0)
	before := proxy.Count("evalsha")
	release := jam(t, store, proxy)
	limits := []stores.Limit{hundred, stores.SlidingWindow(100, time.Hour), stores.TokenBucket(1, time.Hour, 100)}
	ids := []stores.ID{newID(), newID(), newID()}
	var outcomes []<-chan error
	for i := range 210 {
		outcomes = append(outcomes, start(t.Context(), store, charge(ids[i%3], limits[i%3])))
	}
	awaitLoad(t, store, 2, 210)
	release()

	for _, outcome := range outcomes {
		require.NoError(t, <-outcome)
	}
	awaitLoad(t, store, 0, 0)
	assert.Equal(t, 4, proxy.Count("evalsha")-before, "two lone calls, then 128 and 82")
	for i, id := range ids {
		assert.EqualValues(t, 30, peek(t, store, id, limits[i]))
	}
}

func TestCallerLeavesTheQueueButNotATrip(t *testing.T) {
	t.Parallel()
	store, proxy := proxied(t)
	release := proxy.HoldReplies()
	ctx, hangUp := context.WithCancel(t.Context())
	id := newID()
	first := start(ctx, store, charge(id, hundred))
	require.Eventually(t, func() bool { return proxy.Count(store.Key(id)) == 1 }, long, time.Millisecond)
	second := start(ctx, store, charge(id, hundred))
	awaitLoad(t, store, 2, 0)
	leaving, staying := start(ctx, store, charge(id, hundred)), start(t.Context(), store, charge(id, hundred))
	awaitLoad(t, store, 2, 2)

	hangUp()
	assert.ErrorIs(t, <-leaving, context.Canceled)
	release()
	for _, outcome := range []<-chan error{first, second, staying} {
		require.NoError(t, <-outcome)
	}
	assert.EqualValues(t, 97, peek(t, store, id, hundred))
}

func TestFullQueueIsBusy(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.New(t, testredis.Start(t).Addr)
	store := open(clientOf(t, redis.Options{Addr: proxy.Addr, PoolSize: 2, PipelinePoolSize: -1}))
	store.Scatter() // each op then queues by itself, so few goroutines fill the queue
	jam(t, store, proxy)
	const size = 1024
	for range redisstore.MaxQueued / size {
		ops := make([]stores.Op, size)
		for i := range ops {
			ops[i] = stores.Op{ID: newID(), Verb: stores.Peek, Limit: hundred}
		}
		start(t.Context(), store, ops...)
	}
	awaitLoad(t, store, 2, redisstore.MaxQueued)
	assert.Equal(t, stores.ErrBusy, store.Apply(t.Context(), []stores.Op{charge(newID(), hundred)}))
}

func TestCallThatGetsNoReplyMayHaveRun(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.New(t, testredis.Start(t).Addr)
	store, id := open(clientOf(t, redis.Options{Addr: proxy.Addr})), newID()
	call := func() error { return store.Store.ApplyWithin(t.Context(), short, []stores.Op{charge(id, hundred)}) }
	require.NoError(t, call())
	awaitLoad(t, store, 0, 0)

	release := proxy.HoldReplies()
	err := call()
	require.ErrorIs(t, err, deadline.ErrExceeded)
	require.NotErrorIs(t, err, stores.ErrNotSent)
	release()
	assert.EqualValues(t, 98, peek(t, store, id, hundred))
}

func TestAbandonedTripChargesNothing(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	apply(t, open(server.Client()), charge(newID(), hundred)) // the server learns the script
	proxy := faultproxy.New(t, server.Addr)
	client := clientOf(t, redis.Options{Addr: proxy.Addr})
	store, id := open(client), newID()

	release := proxy.HoldReplies() // the trip is stuck in its greeting
	// It is abandoned after four timeouts, and the client gives up after eight.
	err := store.Store.ApplyWithin(t.Context(), short/2, []stores.Op{charge(id, hundred)})
	require.ErrorIs(t, err, deadline.ErrExceeded)
	require.ErrorIs(t, err, stores.ErrNotSent)
	release()
	require.Eventually(t, func() bool { return proxy.Count("hello") > 0 && client.PoolStats().IdleConns > 0 }, long, time.Millisecond)
	assert.EqualValues(t, 100, peek(t, store, id, hundred))
	assert.Equal(t, 1, proxy.Count("hello"), "its connection is kept")
}

func TestBurstWaitsLongerForAClustersSlots(t *testing.T) {
	t.Parallel()
	servers, _ := clusterBehindOneAddress(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		time.Sleep(short * 3 / 2)
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: servers[0].Addr}}}}, nil
	}})
	defer client.Close()
	store, id := open(client), newID()
	together(100, func(int) {
		assert.NoError(t, store.Store.ApplyWithin(t.Context(), short, []stores.Op{charge(id, hundred)}))
	})
	assert.Zero(t, peek(t, store, id, hundred))
}

func TestPoolThatTheApplicationHasUsedUp(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]redis.Options{
		"waiting":       {PoolSize: 1},
		"impatient":     {PoolSize: 1, PoolTimeout: time.Millisecond},
		"never waiting": {PoolSize: 5, MaxActiveConns: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testredis.Start(t)
			options.Addr = server.Addr
			client := clientOf(t, options)
			store := open(client).Store
			// A store counts as busy after eight timeouts.
			call := func() error {
				return store.ApplyWithin(t.Context(), short/2, []stores.Op{charge(newID(), hundred)})
			}
			require.NoError(t, call())
			go client.BLPop(t.Context(), 2*long, "nothing")
			server.Await("INFO clients", "blocked_clients:1")
			require.ErrorIs(t, call(), stores.ErrBusy)

			server.Freeze()
			err := call()
			require.ErrorIs(t, err, deadline.ErrExceeded, "the same pool on a frozen server is an outage")
			require.ErrorIs(t, err, stores.ErrNotSent)
		})
	}
}

func TestRefusalsAreUnsent(t *testing.T) {
	t.Parallel()
	for cause, command := range map[string][]any{
		"OOM":        {"CONFIG", "SET", "maxmemory", 1},
		"READONLY":   {"REPLICAOF", "127.0.0.1", process.FreePort(t)},
		"NOPERM":     {"ACL", "SETUSER", "default", "-evalsha"},
		"NOREPLICAS": {"CONFIG", "SET", "min-replicas-to-write", 1},
	} {
		server := testredis.Start(t)
		if cause == "NOREPLICAS" && !scriptsNeedReplicas(server) {
			continue
		}
		store := open(server.Client())
		apply(t, store, charge(newID(), hundred))
		server.Do(command...)
		err := store.Apply(t.Context(), []stores.Op{charge(newID(), hundred)})
		assert.ErrorContains(t, err, cause)
		assert.ErrorIs(t, err, stores.ErrNotSent)
	}

	nobody := open(clientOf(t, redis.Options{Addr: process.Loopback(process.FreePort(t))}))
	assert.ErrorIs(t, nobody.Apply(t.Context(), []stores.Op{charge(newID(), hundred)}), stores.ErrNotSent)
}

type errorReply string

func (e errorReply) Error() string { return string(e) }

func (errorReply) RedisError() {}

func TestWhichRepliesShowThatNothingWasWritten(t *testing.T) {
	for reply, want := range map[errorReply]bool{
		"LOADING Redis is loading the dataset in memory":                                                    true,
		"ERR Error running script (call to f_1): @user_script:9: @user_script: 9: -OOM command not allowed": true,
		"ERR Attempted to access a non local key in a cluster node script: on @user_script:627.":            true,
		"ERR Error running script (call to f_1): @user_script:9: attempt to compare nil with number":        false,
		"ERR The user executing the script can't run this command or subcommand":                            false,
	} {
		assert.Equal(t, want, redisstore.WroteNothing(reply), reply)
	}
	assert.False(t, redisstore.WroteNothing(errors.New("OOM, says a hook")))
}

func TestCallThatSpansSlotsFailsNoNeighbour(t *testing.T) {
	t.Parallel()
	_, connect := clusterBehindOneAddress(t)
	store, id := open(connect()), newID()
	store.Scatter()
	neighbour := []stores.Op{charge(id, hundred)}
	require.NoError(t, store.ApplyBatch(neighbour, []stores.Op{charge(id, hundred), charge(stores.ID{}, hundred), charge(stores.ID{1}, hundred)}))
	assert.EqualValues(t, 99, neighbour[0].Result.Remaining)
}

func TestLostReplyChargesOnce(t *testing.T) {
	t.Parallel()
	servers, _ := clusterBehindOneAddress(t)
	for name, connect := range map[string]func(addr string) redis.UniversalClient{
		"single": func(addr string) redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: addr}) },
		"ring": func(addr string) redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": addr}, HeartbeatFrequency: time.Hour})
		},
		"cluster": func(addr string) redis.UniversalClient {
			return fixedSlots(redis.ClusterNode{Addr: addr})
		},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := faultproxy.New(t, servers[0].Addr)
			client := connect(proxy.Addr)
			defer client.Close()
			for _, store := range []patient{open(client), open(wrapper{client})} {
				id := newID()
				apply(t, store, charge(id, hundred))
				proxy.DropReplyTo(store.Key(id))
				var failure *stores.NodeError
				require.ErrorAs(t, store.Apply(t.Context(), []stores.Op{charge(id, hundred)}), &failure)
				assert.NotErrorIs(t, failure, stores.ErrNotSent)
				assert.EqualValues(t, 98, peek(t, store, id, hundred))
			}
		})
	}
}

func TestPanickingHookIsAFailedCall(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t).Client()
	var broken atomic.Bool
	client.AddHook(onScript(func(context.Context, any) {
		if broken.Load() {
			panic("broken hook")
		}
	}))
	store, id := open(client), newID()
	apply(t, store, charge(id, hundred))
	awaitLoad(t, store, 0, 0)
	broken.Store(true)
	for range 3 {
		require.ErrorContains(t, store.Apply(t.Context(), []stores.Op{charge(id, hundred)}), "broken hook")
	}
	broken.Store(false)
	assert.EqualValues(t, 99, peek(t, store, id, hundred))
}

// onScript is a hook that is called before each lone script.
type onScript func(ctx context.Context, firstKey any)

func (onScript) DialHook(next redis.DialHook) redis.DialHook { return next }

func (onScript) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (do onScript) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" {
			do(ctx, cmd.Args()[3])
		}
		return next(ctx, cmd)
	}
}

func TestStoppedServerIsNamedAsTheCauseOfATimeout(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	// The client goes on dialing for much longer than a call may take.
	store := open(clientOf(t, redis.Options{Addr: server.Addr, DialerRetries: 1000}))
	ops := []stores.Op{charge(newID(), hundred)}
	require.NoError(t, store.Store.ApplyWithin(t.Context(), short, ops))
	server.Kill()

	err := store.Store.ApplyWithin(t.Context(), short, ops)
	assert.ErrorContains(t, err, "connection refused")
	assert.ErrorIs(t, err, deadline.ErrExceeded)
	assert.ErrorIs(t, err, stores.ErrNotSent)
}

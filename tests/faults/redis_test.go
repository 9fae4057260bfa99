package faults

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/internal/testkit/testserver/process"
	"github.com/throttle/throttle/stores"
)

var fullBurst = flag.Bool("burst", false, "send bursts of 5,000 under the default StoreTimeout, on an idle machine")

// A redisOutage is servers of a test's own, with a fault and its end.
type redisOutage struct {
	connect         func() redis.UniversalClient
	fault, recovery func()
	losesData       bool
}

type redisAction func(*testserver.RedisServer)

var killed, frozen redisAction = (*testserver.RedisServer).Kill, (*testserver.RedisServer).Freeze

func command(args ...any) redisAction {
	return func(server *testserver.RedisServer) { server.Do(args...) }
}

func singleOutage(t *testing.T, fault, recovery redisAction) redisOutage {
	server := testserver.Redis(t)
	return redisOutage{
		connect:  func() redis.UniversalClient { return server.Client() },
		fault:    func() { fault(server) },
		recovery: func() { recovery(server) },
	}
}

func sentinelOutage(t *testing.T, fault redisAction) redisOutage {
	servers := testserver.RedisSentinel(t)
	return redisOutage{
		connect:  func() redis.UniversalClient { return servers.Client() },
		fault:    func() { fault(servers.Master) },
		recovery: servers.FailOver,
	}
}

func clusterOutage(t *testing.T, fault redisAction) redisOutage {
	cluster := testserver.RedisCluster(t, "--cluster-node-timeout", "30000") // the test says when to fail over
	replica := cluster.AddReplica(cluster.Nodes[0])
	return redisOutage{
		connect:  func() redis.UniversalClient { return cluster.Client() },
		fault:    func() { fault(cluster.Nodes[0]) },
		recovery: func() { replica.Do("CLUSTER", "FAILOVER", "TAKEOVER") },
	}
}

// ringOutage ends when the shard thaws or, if it is lost, when the Ring gives up on it.
// The test plays the heartbeat, since the keys of a shard that misses a few start afresh.
func ringOutage(t *testing.T, lost bool) redisOutage {
	ring := testserver.RedisRing(t)
	shard := ring.Nodes[0]
	var givenUp atomic.Bool
	var clients []*redis.Ring
	connect := func() redis.UniversalClient {
		client := redis.NewRing(&redis.RingOptions{
			Addrs: ring.Client().Options().Addrs, HeartbeatFrequency: 100 * time.Millisecond,
			HeartbeatFn: func(_ context.Context, to *redis.Client) bool {
				return !givenUp.Load() || to.Options().Addr != shard.Addr
			},
		})
		t.Cleanup(func() { client.Close() })
		clients = append(clients, client)
		return client
	}
	if !lost {
		return redisOutage{connect: connect, fault: shard.Freeze, recovery: shard.Thaw}
	}
	return redisOutage{connect: connect, fault: shard.Kill, losesData: true, recovery: func() {
		givenUp.Store(true)
		for _, client := range clients {
			eventually(t, "the Ring drops the shard", func() bool { return len(client.GetShardClients()) == 2 })
		}
	}}
}

func TestRedisOutagesUnderLoad(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*testing.T) redisOutage{
		"killed and restarted empty": func(t *testing.T) redisOutage {
			outage := singleOutage(t, killed, (*testserver.RedisServer).Restart)
			outage.losesData = true
			return outage
		},
		"frozen": func(t *testing.T) redisOutage { return singleOutage(t, frozen, (*testserver.RedisServer).Thaw) },
		"read-only": func(t *testing.T) redisOutage {
			follow := command("REPLICAOF", "127.0.0.1", testserver.FreePort(t))
			return singleOutage(t, follow, command("REPLICAOF", "NO", "ONE"))
		},
		"out of memory": func(t *testing.T) redisOutage {
			return singleOutage(t, command("CONFIG", "SET", "maxmemory", 1), command("CONFIG", "SET", "maxmemory", 0))
		},
		"sentinel's master killed": func(t *testing.T) redisOutage { return sentinelOutage(t, killed) },
		"sentinel's master frozen": func(t *testing.T) redisOutage { return sentinelOutage(t, frozen) },
		"cluster's master killed":  func(t *testing.T) redisOutage { return clusterOutage(t, killed) },
		"cluster's master frozen":  func(t *testing.T) redisOutage { return clusterOutage(t, frozen) },
		"ring's shard frozen":      func(t *testing.T) redisOutage { return ringOutage(t, false) },
		"ring's shard lost":        func(t *testing.T) redisOutage { return ringOutage(t, true) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			survives(t, begin(t))
		})
	}
}

// survives sends new users, and users who have spent their quota, before, during and after an outage.
func survives(t *testing.T, outage redisOutage) {
	f := newFleet(t, func() stores.Store { return onRedis(outage.connect()) })
	var spent []string
	for i := range 40 { // enough to have some on every node
		spent = append(spent, fmt.Sprint("spent", i))
		require.True(t, f.both[0].charge(f.both[0].Limiter, spent[i], fleetQuota).Allowed)
	}
	require.Zero(t, f.passing(spent))
	stopNew := f.keepSending(func(in *instance, _ int) { assert.Equal(t, 200, in.get(rand.Text()).Code, "a new user") })
	stopSpent := f.keepSending(func(in *instance, round int) {
		assert.Equal(t, 429, in.get(spent[round%len(spent)]).Code, "a user who has spent the quota")
	})

	outage.fault()
	eventually(t, "both instances notice", func() bool { return f.both[0].isDown() && f.both[1].isDown() })
	refusalsLapse()
	assert.Zero(t, f.passing(spent), "during the outage")
	if outage.losesData {
		stopSpent()
	}

	outage.recovery()
	f.awaitSharing()
	refusalsLapse()
	stopNew()
	stopSpent()
	if outage.losesData {
		assert.Positive(t, f.passing(spent), "lost keys start afresh")
	} else {
		assert.Zero(t, f.passing(spent), "afterwards")
	}
}

func TestBurstOnColdRedisClientsIsExact(t *testing.T) {
	config, burst := perUser(core.SlidingWindow(5, time.Hour)), 500
	config.StoreTimeout = patience
	if *fullBurst {
		config.StoreTimeout = deadline.Default
		burst = 5000
	} else {
		t.Parallel()
	}
	single, sentinel := testserver.Redis(t), testserver.RedisSentinel(t)
	cluster, ring := testserver.RedisCluster(t), testserver.RedisRing(t)
	for name, connect := range map[string]func() redis.UniversalClient{
		"single":   func() redis.UniversalClient { return single.Client() },
		"sentinel": func() redis.UniversalClient { return sentinel.Client() },
		"cluster":  func() redis.UniversalClient { return cluster.Client() },
		"ring":     func() redis.UniversalClient { return ring.Client() },
	} {
		var instances []*instance
		for range 3 {
			instances = append(instances, newInstance(t, onRedis(connect()), config))
		}
		for _, state := range []string{"cold", "warm"} {
			answers := statuses(state, burst, 1, instances...)
			assert.Equal(t, map[int]int{200: 5, 429: burst - 5}, answers, "%s, %s", name, state)
		}
		for _, in := range instances {
			assert.Zero(t, in.logged("level=ERROR"), name)
		}
	}
}

func (in *instance) bans(address string) bool {
	r := httptest.NewRequest(http.MethodGet, "/?user=a", nil)
	r.RemoteAddr = address + ":1"
	_, problem := in.AdmitOrProblem(httptest.NewRecorder(), core.NewRequest(r, nil, nil))
	return problem != nil && problem.Code == "banned"
}

func TestBanCrossesProcessesAndOutlastsRedis(t *testing.T) {
	const variable = "THROTTLE_TEST_BAN_ON"
	config := perUser(core.SlidingWindow(1e6, time.Hour))
	config.StoreTimeout = patience
	if addr := os.Getenv(variable); addr != "" {
		in := newInstance(t, onRedis(redisClient(t, redis.Options{Addr: addr})), config)
		require.NoError(t, in.Ban(t.Context(), "203.0.113.0/24", 0, ""))
		return
	}
	t.Parallel()
	const documentedACL = "--user throttle on >password ~throttle:* +evalsha +eval +time +mget +set +del +pttl +ping"
	server := testserver.Redis(t, strings.Fields(documentedACL)...)
	start := func() *instance {
		user := redis.Options{Addr: server.Addr, Username: "throttle", Password: "password"}
		return newInstance(t, onRedis(redisClient(t, user)), config)
	}
	in := start()
	require.False(t, in.bans("203.0.113.9"))

	other := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	other.Env = append(os.Environ(), variable+"="+server.Addr)
	var output strings.Builder
	other.Stdout, other.Stderr = &output, &output
	process.Exclusively(func() { require.NoError(t, other.Start()) })
	require.NoError(t, other.Wait(), &output)
	time.Sleep(2 * time.Second) // the longest that an instance goes by what it has read
	require.True(t, in.bans("203.0.113.9"))

	server.Kill()
	time.Sleep(2 * time.Second)
	assert.False(t, in.bans("192.0.2.1"))
	assert.True(t, in.isDown())
	assert.True(t, in.bans("203.0.113.9"))

	server.Restart()
	fresh := start()
	eventually(t, "the ban is put back", func() bool {
		require.True(t, in.bans("203.0.113.9"))
		return fresh.bans("203.0.113.9")
	})
	for _, key := range server.Client().Keys(t.Context(), "*").Val() {
		assert.NotEqual(t, "-1", server.Do("PTTL", key), "every key has an expiry")
	}
}

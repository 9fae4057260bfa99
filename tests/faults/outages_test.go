package faults

import (
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/tests/internal/shared"
)

func TestOutageModesWhileTheServerStalls(t *testing.T) {
	onEveryStore(t, func(s site) { outageModes(s, s.Stall) })
}

func TestOutageModesWhileTheServerRefuses(t *testing.T) {
	onEveryStore(t, func(s site) { outageModes(s, s.Refuse) })
}

func outageModes(s site, fault func()) {
	with := func(name string, mode core.Outage) *instance {
		config := perUser(core.SlidingWindow(3, time.Hour))
		config.Name = name
		config.Outage = mode
		return newInstance(s.T, s.Open(), config).connected()
	}
	fallBack, other := with("fall-back", core.OutageFallBack), with("fall-back", core.OutageFallBack)
	refuse, admit := with("refuse", core.OutageRefuse), with("admit", core.OutageAdmit)
	require.Equal(s, map[int]int{200: 3}, statuses("spent", 1, 3, other))
	require.Equal(s, 429, fallBack.get("spent").Code)
	require.Equal(s, 200, fallBack.get("begun").Code)

	fault()
	var crowds sync.WaitGroup
	crowds.Go(func() {
		assert.Equal(s, map[int]int{200: 3, 429: 47}, statuses("new", 50, 1, fallBack), "the limit holds in memory")
		assert.Equal(s, map[int]int{200: 2, 429: 3}, statuses("begun", 1, 5, fallBack), "its own counts go on")
	})
	crowds.Go(func() { assert.Equal(s, map[int]int{503: 50}, statuses("new", 50, 1, refuse)) })
	crowds.Go(func() { assert.Equal(s, map[int]int{200: 50}, statuses("new", 50, 1, admit)) })
	crowds.Wait()
	assert.NotEmpty(s, refuse.get("new").Header().Get("Retry-After"))
	assert.Empty(s, admit.get("new").Header().Get("X-RateLimit-Limit"))
	refusalsLapse()
	assert.Equal(s, 429, fallBack.get("spent").Code, "a refused key stays refused")
	for i := range 20 {
		assert.Equal(s, 200, fallBack.get(strconv.Itoa(i)).Code)
	}

	s.Resume()
	recovered(fallBack, refuse, admit)
	assert.Equal(s, 200, refuse.get("after").Code)
	assert.Equal(s, map[int]int{200: 3, 429: 7}, statuses("after", 2, 5, fallBack, other), "the limit is shared again")
	refusalsLapse()
	assert.Equal(s, 429, fallBack.get("spent").Code, "the store has kept its counts")
}

func TestStartsWhileTheServerIsDown(t *testing.T) {
	onEveryStore(t, func(s site) {
		s.Refuse()
		f := newFleet(s.T, s.Open)
		assert.Equal(s, map[int]int{200: fleetQuota, 429: 1}, statuses("user", 1, fleetQuota+1, f.both[0]))
		s.Resume()
		recovered(f.both...)
		f.awaitSharing()
		assert.Equal(s, 429, f.both[0].get("user").Code)
	})
}

// This test measures the whole process, so it runs alone.
func TestCrashesLeaveNothingBehind(t *testing.T) {
	single, cache, postgres := shared.Redis.Start(t), shared.Memcached.Start(t), shared.PostgreSQL.Start(t)
	database := shared.PostgreSQL.SiteAt(t, postgres.Addr)
	// Otherwise it is a matter of timing whether a crash loses the last commits.
	db := testserver.OpenPostgres(t, testserver.PostgresDSN(postgres.Addr))
	_, err := db.Exec("ALTER TABLE " + database.Prefix() + "_v1 SET UNLOGGED")
	require.NoError(t, err)
	fleets := []*fleet{
		// The pool is small, so that its buffers weigh the same before and after.
		newFleet(t, func() stores.Store {
			return onRedis(redisClient(t, redis.Options{Addr: single.Addr, PoolSize: 2}))
		}),
		newFleet(t, shared.Memcached.SiteAt(t, cache.Addr).OpenDirect),
		newFleet(t, database.Open),
	}
	crowds := func() {
		var all sync.WaitGroup
		for _, f := range fleets {
			for user := range 100 {
				all.Go(func() { statuses(strconv.Itoa(user), 2, 2, f.both...) })
			}
		}
		all.Wait()
	}
	for _, f := range fleets {
		require.True(t, f.shares("spent"))
	}
	crowds()
	goroutines, heap := footprint()

	single.Freeze()
	cache.Freeze()
	database.Stall()
	crowds()
	for _, f := range fleets {
		require.True(t, f.both[0].isDown() && f.both[1].isDown())
	}
	for _, server := range []*testserver.Process{single, cache, postgres} {
		server.Restart()
	}
	database.Resume()
	for _, f := range fleets {
		recovered(f.both...)
		f.awaitSharing()
	}
	eventually(t, "goroutines and memory are given back", func() bool {
		goroutinesNow, heapNow := footprint()
		return goroutinesNow <= goroutines && heapNow < heap+1<<20
	})
	for _, f := range fleets {
		assert.Equal(t, 200, f.both[0].get("spent").Code, "the store, which is empty now, has the last word")
	}
}

// footprint leaves out the proxies' goroutines, which come and go with the pools' connections.
func footprint() (goroutines int, heap uint64) {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2)
	for stack := range strings.SplitSeq(stacks.String(), "\n\n") {
		if !strings.Contains(stack, "faultproxy") {
			goroutines++
		}
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&memory)
	return goroutines, memory.HeapAlloc
}

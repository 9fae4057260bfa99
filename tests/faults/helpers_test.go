package faults

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/pgstore"
	"github.com/throttle/throttle/stores/redisstore"
)

// A site is a server, and one case's limiters on it.
type site struct {
	*testing.T
	server interface {
		Freeze()
		Thaw()
	}
	open func(*testing.T) stores.Store
	name string
}

// onEveryStore runs the cases one after another on each kind of server.
func onEveryStore(t *testing.T, cases map[string]func(site)) {
	run := func(t *testing.T, s site) {
		for name, test := range cases {
			t.Run(name, func(t *testing.T) {
				s.T, s.name = t, rand.Text()
				test(s)
			})
		}
	}
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		server := testserver.Redis(t)
		run(t, site{server: server, open: func(*testing.T) stores.Store { return redisstore.New(server.Client(), redisstore.Options{}) }})
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		server := testserver.Postgres(t)
		require.NoError(t, pgstore.New(server.DB(), pgstore.Options{}).Migrate(t.Context()))
		run(t, site{server: server, open: func(t *testing.T) stores.Store {
			return pgstore.New(testserver.OpenPostgres(t, server.DSN), pgstore.Options{})
		}})
	})
	t.Run("Memcached", func(t *testing.T) {
		t.Parallel()
		server := testserver.Memcached(t)
		run(t, site{server: server, open: func(*testing.T) stores.Store { return memcachestore.New(server.Client(), memcachestore.Options{}) }})
	})
}

// An instance is a limiter with default settings and a store of its own.
type instance struct {
	*core.Limiter
	site
	// setUp shares the instance's store and what it knows, but waits for a loaded machine.
	setUp  *core.Limiter
	failed atomic.Int64 // calls to the store
}

func (in *instance) Observe(*core.Limiter) core.Hooks {
	return core.Hooks{StoreCall: func(_ time.Duration, err error) {
		if err != nil {
			in.failed.Add(1)
		}
	}}
}

func (s site) instance(rules ...core.Rule) *instance {
	in := &instance{site: s}
	config := core.Config{Name: s.name, Store: s.open(s.T), Rules: rules, Logger: slog.New(slog.DiscardHandler), Observers: []core.Observer{in}}
	in.Limiter = core.MustNew(config)
	config.StoreTimeout, config.Outage = time.Minute, core.OutageRefuse
	in.setUp = core.MustNew(config)
	in.charge(in.setUp, "warm", 0)
	return in
}

func (s site) instances(n int, rules ...core.Rule) (all []*instance) {
	for range n {
		all = append(all, s.instance(rules...))
	}
	return all
}

func (in *instance) charge(limiter *core.Limiter, key string, cost int) core.Decision {
	decision, err := limiter.Charge(in.Context(), limiter.Counter("", key).WithCost(cost))
	require.NoError(in, err)
	return decision
}

// admitted sends so many requests with default settings, and counts those that pass.
func (in *instance) admitted(key string, times int) (count int) {
	for range times {
		if in.charge(in.Limiter, key, 1).Allowed {
			count++
		}
	}
	return count
}

func (in *instance) left(key string) int {
	quota, err := in.setUp.Counter("", key).Peek(in.Context())
	require.NoError(in, err)
	return quota.Remaining
}

// stall stops the server until a request for another key has met it on each
// instance, which takes about 300 ms, and during has returned.
func (s site) stall(during func(), instances ...*instance) {
	s.server.Freeze()
	defer s.server.Thaw()
	met := make(chan struct{})
	for _, in := range instances {
		go func() {
			_, _ = in.Charge(s.Context(), in.Counter("", "another").WithCost(0))
			met <- struct{}{}
		}()
	}
	for range instances {
		<-met
	}
	for _, in := range instances {
		require.NotEmpty(s, in.Health().Down)
	}
	during()
}

func nothing() {}

// recovered waits until the instances use the store again, and it has all their changes.
func (s site) recovered(instances ...*instance) {
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	for _, in := range instances {
		require.Eventually(s, func() bool { return len(in.Health().Down) == 0 }, time.Minute, 5*time.Millisecond)
		require.NotErrorIs(s, in.Flush(ctx), context.DeadlineExceeded)
	}
}

package core_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/remote"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

var errWrongSetting = fmt.Errorf("%w; %w: mend it", stores.ErrNotSent, stores.ErrMisconfigured)

func appOn(store stores.Store) *app {
	config := fiveAnHour()
	config.Store = store
	return newApp(config)
}

// A skewed store is of a user's own making, and its clock is off.
type skewed struct {
	data *memstore.Store
	by   time.Duration
}

func (s *skewed) Apply(_ context.Context, ops []stores.Op) error {
	err := s.data.Apply(context.Background(), ops)
	for i := range ops {
		ops[i].Result.Now += s.by.Microseconds()
	}
	return err
}

func TestCheckPassesMemory(t *testing.T) {
	for _, store := range []stores.Store{nil, remote.NewLink(memstore.New(memstore.Options{}), 0)} {
		unknown, err := appOn(store).Check(t.Context())
		require.NoError(t, err)
		assert.Empty(t, unknown)
	}
}

func TestCheckReadsTheStoresClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for by, want := range map[time.Duration]string{time.Hour: "1h0m0s ahead of", -2 * time.Minute: "2m0s behind", 30 * time.Second: ""} {
			unknown, err := appOn(&skewed{memstore.New(memstore.Options{}), by}).Check(t.Context())
			assert.Equal(t, []string{"the store's settings, since it has no Check method"}, unknown)
			if want == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, stores.ErrMisconfigured)
				assert.ErrorContains(t, err, want)
			}
		}
	})
}

func TestCheckEndsInTimeAndStartsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := remote.New(t)
		a := newInstance(store, fiveAnHour())
		store.Stall(time.Minute)
		_, err := a.Check(t.Context())
		require.ErrorContains(t, err, "no answer")

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		start := time.Now()
		_, err = a.Check(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Millisecond, time.Since(start))
		time.Sleep(time.Minute)
		assert.Empty(t, a.Health().Down)
		assert.Zero(t, a.logged("ERROR"))
	})
}

func TestOutageThatTurnsOutToBeAWrongSetting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := remote.New(t)
		a := newInstance(store, fiveAnHour())
		store.FailWith(remote.ErrRefused)
		assert.Equal(t, 5, a.admitted("user=a", 10))
		store.FailWith(errWrongSetting)
		time.Sleep(time.Second)
		assert.Equal(t, 1, a.logged("the store is misconfigured"))
		time.Sleep(time.Minute)
		assert.Equal(t, 1, a.logged("the store is still misconfigured"))
		assert.Zero(t, a.logged("still down"))
		store.Recover()
		time.Sleep(time.Second)
		assert.Equal(t, 1, a.logged("the store is back"))
	})
}

package shared

import (
	"flag"
	"slices"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
)

// atExit holds the cleanups of the package's servers.
var atExit struct {
	sync.Mutex
	cleanups []func()
	inMain   bool
}

// Main runs a package's tests, and then stops the servers that they shared.
func Main(m *testing.M) {
	logging.Disable()
	// Most of these tests only wait. This is a default, which the command line overrides.
	_ = flag.Lookup("test.parallel").Value.Set("16")
	atExit.inMain = true
	m.Run()
	for _, cleanup := range slices.Backward(atExit.cleanups) {
		cleanup()
	}
}

// Server returns the package's server, and starts it at the first call. Other tests
// are using it, so don't freeze, kill or reconfigure it.
func (k *Kind) Server(t testing.TB) *testserver.Process {
	require.True(t, atExit.inMain, "call shared.Main from TestMain")
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.server == nil {
		k.server = k.Start(lasting{t})
	}
	return k.server
}

// lasting is a test whose cleanups wait for the end of the package.
type lasting struct{ testing.TB }

func (lasting) Cleanup(cleanup func()) {
	atExit.Lock()
	defer atExit.Unlock()
	atExit.cleanups = append(atExit.cleanups, cleanup)
}

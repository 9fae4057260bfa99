// Package process runs servers for tests and benchmarks. Each listens on a loopback
// port of its own, and ends with its test or with the test process.
//
// A test whose server isn't installed is skipped, or fails if
// THROTTLE_REQUIRE_SERVERS is 1.
package process

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is how long a server may take to get ready on a loaded machine.
const Patience = 60 * time.Second

// Binary returns the path of a program, looking in PATH and then in dirs, which
// may be glob patterns.
func Binary(t testing.TB, name string, dirs ...string) string {
	t.Helper()
	candidates := []string{name}
	for _, dir := range dirs {
		matches, _ := filepath.Glob(filepath.Join(dir, name))
		candidates = append(candidates, matches...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Unavailable(t, name+" is not installed; make test installs it")
	return ""
}

// Unavailable skips the test, or fails it if servers are required.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("THROTTLE_REQUIRE_SERVERS") == "1" {
		t.Fatal(reason)
	}
	// go test shows nothing of a package that passes, so tell the terminal itself.
	if _, told := toldReasons.LoadOrStore(reason, true); !told {
		if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			fmt.Fprintf(terminal, "skipping %s and others: %s\n", t.Name(), reason)
			terminal.Close()
		}
	}
	t.Skip(reason)
}

var toldReasons sync.Map

// Ports come from below the ranges that kernels hand out, so no outgoing
// connection takes one while its server is down. A Redis Cluster node also
// listens portCount higher.
const firstPort, portCount = 10_000, 10_000

// forking keeps a child from inheriting, until its exec, a listener that only
// tries a port.
var forking sync.Mutex

// Exclusively runs do while no other call starts a program or tries a port. A port
// that do closes is then free at once.
func Exclusively(do func()) {
	forking.Lock()
	defer forking.Unlock()
	do()
}

// FreePort reserves a loopback TCP port until the test ends. The reservation is
// the UDP port of the same number, which every test process respects and the
// kernel releases after a crash.
func FreePort(t testing.TB) int {
	t.Helper()
	forking.Lock()
	defer forking.Unlock()
	var err error
	for range 200 {
		port := firstPort + rand.IntN(portCount)
		var reservation net.PacketConn
		if reservation, err = net.ListenPacket("udp", Loopback(port)); err != nil {
			continue
		}
		if err = errors.Join(tryListening(port), tryListening(port+portCount)); err == nil {
			t.Cleanup(func() { reservation.Close() })
			return port
		}
		reservation.Close()
	}
	t.Fatalf("no free port: %v", err)
	return 0
}

func tryListening(port int) error {
	listener, err := net.Listen("tcp", Loopback(port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Dir returns a temporary directory that a [Command] with the same
// Unprivileged setting can write to.
func Dir(t testing.TB, unprivileged bool) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "throttle-") // only its owner can enter t.TempDir's parent
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	if unprivileged && os.Geteuid() == 0 {
		require.NoError(t, os.Chown(dir, nobody, nobody))
	}
	return dir
}

// Await calls check until it returns nil, and fails the test if it never does.
func Await(t testing.TB, what string, check func() error) {
	t.Helper()
	// The pauses grow, since a check may open a connection and a Cluster takes seconds.
	for start := time.Now(); ; time.Sleep(min(5*time.Millisecond+time.Since(start)/4, 200*time.Millisecond)) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > Patience {
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

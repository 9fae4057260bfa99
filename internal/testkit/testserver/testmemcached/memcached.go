// Package testmemcached starts Memcached servers for tests.
package testmemcached

import (
	"strconv"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/throttle/throttle/internal/testkit/testserver/process"
)

// A Server is one Memcached process.
type Server struct {
	*process.Process
	t testing.TB
}

// Start starts a server, with args added to its command line.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	port := process.FreePort(t)
	return &Server{t: t, Process: process.Start(t, process.Command{
		Path:         process.Binary(t, "memcached", "/opt/homebrew/bin", "/usr/local/bin"),
		Args:         append([]string{"-l", "127.0.0.1", "-p", strconv.Itoa(port), "-U", "0", "-t", "2"}, args...),
		Dir:          process.Dir(t, true),
		Unprivileged: true,
		Addr:         process.Loopback(port),
	})}
}

// Client returns a new client, closed when the test ends. Its own timeout is
// long, so that a loaded machine doesn't look like an outage.
func (s *Server) Client() *memcache.Client {
	client := memcache.New(s.Addr)
	client.Timeout = process.Patience
	s.t.Cleanup(func() { client.Close() })
	return client
}

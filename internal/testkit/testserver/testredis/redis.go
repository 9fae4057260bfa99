// Package testredis starts Redis servers for tests: alone, or as a Ring, a Sentinel or a Cluster.
package testredis

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver/process"
)

// A Server is one Redis process. It saves nothing, so it restarts empty.
type Server struct {
	*process.Process
	t    testing.TB
	port int
}

// Start starts a server, with args added to its command line. The program is
// redis-server, or the one that THROTTLE_REDIS_SERVER names.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, "save \"\"\nrepl-diskless-sync-delay 0\nrepl-diskless-load swapdb\n", args...)
}

func start(t testing.TB, config string, args ...string) *Server {
	t.Helper()
	binary, dir, port := redisBinary(t), process.Dir(t, false), process.FreePort(t)
	file := filepath.Join(dir, "redis.conf")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "bind 127.0.0.1\nport %d\n%s", port, config), 0o600))
	args = append([]string{file}, args...)
	command := process.Command{Path: binary, Args: args, Dir: dir, Addr: process.Loopback(port)}
	command.Ready = func() error {
		_, err := ask(command.Addr, "PING")
		return err
	}
	return &Server{Process: process.Start(t, command), t: t, port: port}
}

func redisBinary(t testing.TB) string {
	t.Helper()
	name := os.Getenv("THROTTLE_REDIS_SERVER")
	if name == "" {
		return process.Binary(t, "redis-server")
	}
	path, err := exec.LookPath(name)
	require.NoError(t, err, "THROTTLE_REDIS_SERVER")
	return path
}

// Client returns a new client with default options, closed when the test ends.
func (s *Server) Client() *redis.Client {
	return closing(s.t, redis.NewClient(&redis.Options{Addr: s.Addr}))
}

// Do runs a command that must succeed, and returns its reply as text.
func (s *Server) Do(args ...any) string {
	s.t.Helper()
	reply, err := ask(s.Addr, args...)
	require.NoError(s.t, err, "%v", args)
	return reply
}

// Await repeats a command until its reply holds every one of want.
func (s *Server) Await(command string, want ...string) {
	s.t.Helper()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	process.Await(s.t, command, func() error {
		reply, err := ask(s.Addr, args...)
		for _, text := range want {
			if err == nil && !strings.Contains(reply, text) {
				err = fmt.Errorf("no %q in %q", text, reply)
			}
		}
		return err
	})
}

// awaitWritesOf empties master and waits until its replica has heard. That can be a
// second after it reports its link as up.
func (s *Server) awaitWritesOf(master *Server) {
	s.t.Helper()
	s.Await("INFO replication", "master_link_status:up")
	master.Do("FLUSHALL") // a write that belongs to no slot
	s.Await("INFO commandstats", "cmdstat_flushall")
}

func ask(addr string, args ...any) (string, error) {
	client := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, MaxRetries: -1, ReadTimeout: process.Patience})
	defer client.Close()
	reply, err := client.Do(context.Background(), args...).Result()
	return fmt.Sprint(reply), err
}

func closing[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { client.Close() })
	return client
}

// A Ring is three independent servers.
type Ring struct{ Nodes []*Server }

// StartRing starts a Ring.
func StartRing(t testing.TB) *Ring {
	t.Helper()
	return &Ring{Nodes: []*Server{Start(t), Start(t), Start(t)}}
}

// Client returns a new client with default options, closed when the test ends.
func (r *Ring) Client() *redis.Ring {
	addrs := map[string]string{}
	for i, node := range r.Nodes {
		addrs["shard"+strconv.Itoa(i)] = node.Addr
	}
	return closing(r.Nodes[0].t, redis.NewRing(&redis.RingOptions{Addrs: addrs}))
}

// A Sentinel is a master, its replica, and one sentinel that promotes the
// replica only when it is told to, so that a loaded machine causes no failover.
type Sentinel struct{ Master, Replica, Sentinel *Server }

// MasterName is what a [Sentinel] calls its master.
const MasterName = "main"

// StartSentinel starts a Sentinel and waits until it could fail over.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	s := &Sentinel{Master: Start(t)}
	s.Replica = Start(t, "--replicaof", "127.0.0.1", strconv.Itoa(s.Master.port))
	s.Replica.awaitWritesOf(s.Master)
	config := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]d 1\nsentinel down-after-milliseconds %[1]s 600000\n",
		MasterName, s.Master.port)
	s.Sentinel = start(t, config, "--sentinel")
	s.Sentinel.Await("SENTINEL replicas "+MasterName, "flags slave ", "master-link-status ok")
	return s
}

// Client returns a new client with default options, closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	return closing(s.Master.t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: []string{s.Sentinel.Addr}}))
}

// FailOver promotes the replica, and waits until the sentinel names it as the master.
func (s *Sentinel) FailOver() {
	s.Sentinel.t.Helper()
	s.Sentinel.Await("SENTINEL FAILOVER "+MasterName, "OK")
	s.Sentinel.Await("SENTINEL get-master-addr-by-name "+MasterName, strconv.Itoa(s.Replica.port))
}

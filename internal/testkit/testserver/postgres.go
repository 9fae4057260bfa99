package testserver

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// A PostgresServer is a PostgreSQL cluster. It keeps its data across a restart.
type PostgresServer struct {
	*Process
	// DSN reaches the database postgres as its superuser.
	DSN string

	port         int
	thawChildren func()
}

// Postgres starts a server, with args added to its command line. The test
// imports the driver, which keeps pgx out of the root module.
func Postgres(t testing.TB, args ...string) *PostgresServer {
	t.Helper()
	require.Contains(t, sql.Drivers(), "pgx", "put this test in the module tests, and import github.com/jackc/pgx/v5/stdlib")
	initdb, err := filepath.EvalSymlinks(Binary(t, "initdb",
		"/usr/lib/postgresql/*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin"))
	require.NoError(t, err)
	dir, port := Dir(t, true), FreePort(t)
	Run(t, Command{Path: initdb, Dir: dir, Unprivileged: true,
		Args: []string{"-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"}})

	s := &PostgresServer{DSN: postgresDSN(port), port: port}
	s.Process = Start(t, Command{
		Path: filepath.Join(filepath.Dir(initdb), "postgres"),
		Args: append([]string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", "",
			"-c", "fsync=off", "-c", "shared_buffers=32MB"}, args...),
		Dir: dir, Unprivileged: true, Addr: Loopback(port),
		Ready:      func() error { return pingPostgres(s.DSN) },
		StopSignal: syscall.SIGQUIT, // as abrupt as a crash, but frees the shared memory
	})
	t.Cleanup(s.Kill)
	return s
}

func postgresDSN(port int) string {
	return "postgres://postgres@" + Loopback(port) + "/postgres?sslmode=disable"
}

func pingPostgres(dsn string) error {
	db, err := sql.Open("pgx", dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	return db.Ping()
}

// DB returns a new pool with default options, closed when the test ends.
func (s *PostgresServer) DB() *sql.DB { return OpenPostgres(s.t, s.DSN) }

// OpenPostgres returns a pool that is closed when the test ends.
func OpenPostgres(t testing.TB, dsn string) *sql.DB {
	db, err := sql.Open("pgx", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// Freeze stops the server and its children, each of which leads a process group of its own.
func (s *PostgresServer) Freeze() {
	s.Process.Freeze()
	children := s.children()
	// The shell thaws them when its input ends, so none stays frozen after a crash of the test.
	thawer := Command{Path: "sh", Args: []string{"-c", "read _; kill -s CONT " + strings.Join(children, " ")}}.build()
	lifeline, err := thawer.StdinPipe()
	require.NoError(s.t, err)
	forking.Lock()
	defer forking.Unlock()
	require.NoError(s.t, thawer.Start())
	s.thawChildren = func() {
		lifeline.Close()
		_ = thawer.Wait() // a child may have ended by itself
	}
	for _, child := range children {
		pid, err := strconv.Atoi(child)
		require.NoError(s.t, err)
		_ = signalGroup(pid, freeze)
	}
}

func (s *PostgresServer) children() []string {
	list := func() ([]byte, error) { return os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", s.pid)) }
	if runtime.GOOS != "linux" {
		list = exec.Command("pgrep", "-P", strconv.Itoa(s.pid)).Output
	}
	pids, err := list()
	require.NoError(s.t, err)
	return strings.Fields(string(pids))
}

// Thaw lets a frozen server go on.
func (s *PostgresServer) Thaw() {
	if s.thawChildren != nil {
		s.thawChildren()
		s.thawChildren = nil
		s.Process.Thaw()
	}
}

// Kill ends the server, frozen or not, and waits until it is gone.
func (s *PostgresServer) Kill() {
	s.Thaw()
	s.Process.Kill()
}

// Restart kills the server if it runs, and starts it again on the same port.
func (s *PostgresServer) Restart() {
	s.Kill()
	s.Process.Restart()
}

// Pooler starts a PgBouncer in transaction mode that shares so many connections
// to the server, and returns its DSN.
func (s *PostgresServer) Pooler(t testing.TB, connections int) (dsn string) {
	t.Helper()
	binary := Binary(t, "pgbouncer", "/usr/sbin", "/opt/homebrew/bin", "/usr/local/bin")
	dir, port := Dir(t, true), FreePort(t)
	config := fmt.Appendf(nil, `[databases]
postgres = host=127.0.0.1 port=%d user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = %d
server_round_robin = 1
max_client_conn = 500
`, s.port, port, connections)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), config, 0o644))
	dsn = postgresDSN(port)
	Start(t, Command{Path: binary, Args: []string{"pgbouncer.ini"}, Dir: dir, Unprivileged: true, Addr: Loopback(port),
		Ready: func() error { return pingPostgres(dsn) }})
	return dsn
}

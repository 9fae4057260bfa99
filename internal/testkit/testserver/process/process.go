package process

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// nobody is the user and group of an unprivileged command.
const nobody = 65534

// A Command says how to run a program.
type Command struct {
	Path string
	Args []string
	// Dir is the working directory.
	Dir string
	// Unprivileged runs the program as nobody if the test runs as root.
	Unprivileged bool
	// Addr is where the server listens.
	Addr string
	// Ready, if set, is called once Addr takes connections, until it returns nil.
	Ready func() error
	// StopSignal, if set, is tried before SIGKILL, for a server that has to
	// release something that outlives it.
	StopSignal syscall.Signal
}

func (c Command) build() *exec.Cmd {
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Dir = c.Dir
	cmd.SysProcAttr = ownGroup(c.Unprivileged && os.Geteuid() == 0)
	return cmd
}

// Run runs a program that ends by itself, such as initdb.
func Run(t testing.TB, command Command) {
	t.Helper()
	var output strings.Builder
	cmd := command.build()
	cmd.Stdout, cmd.Stderr = &output, &output
	Exclusively(func() { require.NoError(t, cmd.Start()) })
	err := cmd.Wait()
	require.NoError(t, err, "%s: %s", command.Path, &output)
}

// A Process is a running server. Call its methods from the test's goroutine.
// Signals go to its whole process group.
type Process struct {
	Addr string

	t       testing.TB
	command Command
	log     string
	pid     int
	frozen  bool
	ended   chan struct{}
}

// Start starts a server and waits until it is ready.
func Start(t testing.TB, command Command) *Process {
	t.Helper()
	if runtime.GOOS == "windows" {
		Unavailable(t, "test servers need Unix signals")
	}
	p := &Process{Addr: command.Addr, t: t, command: command, log: filepath.Join(Dir(t, false), "log")}
	t.Cleanup(p.Kill)
	p.Restart()
	return p
}

// Restart kills the server if it runs, and starts it again on the same port.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	p.launch()
	Await(p.t, p.command.Path, func() error {
		if !p.running() {
			p.t.Fatalf("%s ended at once:\n%s", p.command.Path, p.Output())
		}
		conn, err := net.DialTimeout("tcp", p.Addr, time.Second)
		if err != nil {
			return err
		}
		conn.Close()
		if p.command.Ready == nil {
			return nil
		}
		return p.command.Ready()
	})
}

func (p *Process) launch() {
	p.t.Helper()
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(p.t, err)
	defer log.Close()
	forking.Lock()
	defer forking.Unlock()

	server := p.command.build()
	server.Stdout, server.Stderr = log, log
	require.NoError(p.t, server.Start())
	// The watchdog's input ends when this process does, however that comes about.
	watchdog := Command{Path: "sh", Args: []string{"-c", fmt.Sprintf("read _; kill -s KILL -- -%d", server.Process.Pid)}}.build()
	lifeline, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		_ = server.Process.Kill()
		p.t.Fatalf("starting a watchdog: %v", err)
	}
	ended := make(chan struct{})
	p.pid, p.frozen, p.ended = server.Process.Pid, false, ended
	go func() {
		defer close(ended)
		_ = server.Wait()
		lifeline.Close() // takes the server's children along
		_ = watchdog.Wait()
	}()
}

func (p *Process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return p.ended != nil
	}
}

// Kill ends the server, frozen or not, and waits until it is gone.
func (p *Process) Kill() {
	if !p.running() {
		return
	}
	if p.command.StopSignal != 0 {
		_ = signalGroup(p.pid, p.command.StopSignal)
		_ = signalGroup(p.pid, thaw)
		select {
		case <-p.ended:
			return
		case <-time.After(5 * time.Second):
		}
	}
	_ = signalGroup(p.pid, syscall.SIGKILL)
	<-p.ended
}

// Freeze stops the server. The kernel still takes connections and requests for it.
func (p *Process) Freeze() {
	require.NoError(p.t, signalGroup(p.pid, freeze))
	if !p.frozen { // on a busy machine, its other threads would go on answering for a while
		require.NoError(p.t, awaitStop(p.pid))
	}
	p.frozen = true
}

// Thaw lets a frozen server go on.
func (p *Process) Thaw() {
	require.NoError(p.t, signalGroup(p.pid, thaw))
	p.frozen = false
}

// Pid returns the server's process ID.
func (p *Process) Pid() int { return p.pid }

// Output returns what the server has printed.
func (p *Process) Output() string {
	output, _ := os.ReadFile(p.log)
	return string(output)
}

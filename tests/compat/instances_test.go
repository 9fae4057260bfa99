package compat

import (
	"io"
	"net"
	"net/rpc"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/snippets"
	"github.com/throttle/throttle/tests/compat/internal/instance"
)

// A releasedProgram is an instance built from the latest release's source.
type releasedProgram struct {
	path string

	mu    sync.Mutex
	built bool
}

// build is left to the tests that need it, since it takes git's history.
func (p *releasedProgram) build(t *testing.T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.built {
		return
	}
	const source = snippets.Path + "/tests/compat/testdata/instance"
	output, err := snippets.NewModuleOn(t, latestRelease).Go("build", "-ldflags=-s -w", "-o", p.path, source)
	require.NoError(t, err, output)
	p.built = true
}

func startReleased(t *testing.T, program *releasedProgram, server, addr, zone string) *rpc.Client {
	program.build(t)
	cmd := exec.Command(program.path, server, addr, zone)
	cmd.Stderr = t.Output()
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	client := rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{stdout, stdin})
	t.Cleanup(func() {
		client.Close()
		assert.NoError(t, cmd.Wait())
	})
	return client
}

func startCurrent(t *testing.T, server, addr, zone string) *rpc.Client {
	near, far := net.Pipe()
	ended := make(chan error)
	go func() { ended <- instance.Serve(far, server, addr, zone) }()
	client := rpc.NewClient(near)
	t.Cleanup(func() {
		client.Close()
		assert.NoError(t, <-ended)
	})
	return client
}

// A view is one counter as one instance sees it.
type view struct {
	t       *testing.T
	client  *rpc.Client
	counter instance.Counter
}

func (v view) call(method string, argument, reply any) {
	v.t.Helper()
	require.NoError(v.t, v.client.Call("Instance."+method, argument, reply))
}

func (v view) costing(cost int) view {
	v.counter.Cost = cost
	return v
}

func (v view) charge(cost int) (answer instance.Answer) {
	v.t.Helper()
	v.call("Charge", v.costing(cost).counter, &answer)
	return answer
}

func (v view) spend(cost int) instance.Answer {
	v.t.Helper()
	answer := v.charge(cost)
	require.True(v.t, answer.Allowed, "a cost of %d is told to wait %v", cost, answer.RetryAfter)
	return answer
}

func (v view) remaining() (remaining int) {
	v.t.Helper()
	v.call("Peek", v.counter, &remaining)
	return remaining
}

func (v view) giveBack(answer instance.Answer) { v.call("GiveBack", answer.Number, nil) }

func (v view) reset() { v.call("Reset", v.counter, nil) }

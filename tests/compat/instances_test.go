package compat

import (
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/tests/compat/internal/instance"
	"github.com/throttle/throttle/internal/testkit/testserver"
)

const release = "4cfec6a"

// buildReleased returns the path of an instance built from the release's source. It
// gets today's versions of the libraries, which are compiled already.
func buildReleased(t *testing.T) string {
	dir := testserver.Checkout(t, release)
	require.NoError(t, os.CopyFS(filepath.Join(dir, "tests"), os.DirFS("..")))
	for _, name := range []string{"go.mod", "go.sum"} {
		today, err := os.ReadFile(filepath.Join("..", "..", name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), today, 0o600))
	}
	program := filepath.Join(dir, "instance")
	output, err := exec.CommandContext(t.Context(), "go", "-C", filepath.Join(dir, "tests", "compat"), "build", "-buildvcs=false",
		"-o", program, "./testdata/instance").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

func startReleased(t *testing.T, program, server, addr, zone string) *rpc.Client {
	cmd := exec.Command(program, server, addr, zone)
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

func (v view) charge(cost int) (answer instance.Answer) {
	v.t.Helper()
	v.counter.Cost = cost
	v.call("Charge", v.counter, &answer)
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

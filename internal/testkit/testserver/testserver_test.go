package testserver_test

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
)

func impatientClient(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1, ReadTimeout: time.Minute})
	t.Cleanup(func() { client.Close() })
	return client
}

func TestFreezeThawKillRestart(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	client := impatientClient(t, server.Addr)
	server.Do("SET", "k", "v")

	server.Freeze()
	require.Eventually(t, func() bool {
		return client.WithTimeout(50*time.Millisecond).Ping(t.Context()).Err() != nil
	}, 10*time.Second, time.Millisecond)
	server.Thaw()
	assert.Equal(t, "v", server.Do("GET", "k"))

	server.Kill()
	require.Error(t, client.Ping(t.Context()).Err())
	server.Restart()
	assert.Equal(t, "0", server.Do("DBSIZE"))
}

func TestProxyDropsOneReply(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.Redis(t).Addr)
	client := impatientClient(t, proxy.Addr)
	require.NoError(t, client.Ping(t.Context()).Err())

	proxy.DropReply()
	require.Error(t, client.Incr(t.Context(), "k").Err())
	assert.EqualValues(t, 2, client.Incr(t.Context(), "k").Val())
	assert.Equal(t, 2, proxy.Count("incr"))
}

func TestProxyStallsAndThenDelivers(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy := testserver.NewProxy(t, server.Addr)
	conn, err := net.Dial("tcp", proxy.Addr)
	require.NoError(t, err)

	proxy.Stall()
	_, err = fmt.Fprint(conn, "INCR k\r\n")
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	require.Eventually(t, func() bool { return proxy.Count("INCR") == 1 }, time.Minute, time.Millisecond)
	assert.Equal(t, "0", server.Do("EXISTS", "k"))
	proxy.Resume()
	server.Await("GET k", "1")
}

func TestProxyRefusesAndResumes(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.Redis(t).Addr)
	client := impatientClient(t, proxy.Addr)
	require.NoError(t, client.Ping(t.Context()).Err())

	proxy.Refuse()
	require.Error(t, client.Ping(t.Context()).Err())
	_, err := net.Dial("tcp", proxy.Addr)
	require.ErrorContains(t, err, "refused")
	proxy.Resume()
	assert.NoError(t, impatientClient(t, proxy.Addr).Ping(t.Context()).Err())
}

// child runs one test again in a process of its own.
func child(t *testing.T, env ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(append(os.Environ(), "THROTTLE_TEST_CHILD=1", "TMPDIR="+t.TempDir()), env...)
	return cmd
}

func TestServerDiesWithTheTestProcess(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	if os.Getenv("THROTTLE_TEST_CHILD") != "" {
		fmt.Println("listening", server.Addr)
		time.Sleep(time.Minute)
		return
	}
	cmd := child(t)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	addr, found := "", false
	for lines := bufio.NewScanner(output); !found && lines.Scan(); {
		addr, found = strings.CutPrefix(lines.Text(), "listening ")
	}
	require.True(t, found)

	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	assert.Eventually(t, func() bool {
		listener, err := net.Listen("tcp", addr)
		return err == nil && listener.Close() == nil
	}, 20*time.Second, 10*time.Millisecond)
}

func TestMissingBinary(t *testing.T) {
	t.Parallel()
	if os.Getenv("THROTTLE_TEST_CHILD") != "" {
		testserver.Binary(t, "no-such-server")
		return
	}
	for required, verdict := range map[string]string{"": "--- SKIP", "1": "--- FAIL"} {
		output, _ := child(t, "THROTTLE_REQUIRE_SERVERS="+required).Output()
		assert.Contains(t, string(output), verdict)
		assert.Contains(t, string(output), "no-such-server is not installed")
	}
}

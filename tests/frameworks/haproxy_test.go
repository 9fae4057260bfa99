package frameworks_test

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/testserver"
)

// behindHAProxy starts an application with a limit of 3 behind the manual's HAProxy,
// with option in place of its "option forwardfor". It returns HAProxy's URL.
func behindHAProxy(t *testing.T, option string) string {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8 on loopback")
	}
	limiter := core.MustNew(core.Config{
		Proxies: core.Proxies{Trusted: []string{"127.0.0.1"}}, Logger: slog.New(slog.DiscardHandler),
		Rules: []core.Rule{{Limit: core.SlidingWindow(3, time.Hour)}},
	})
	app := httptest.NewServer(chithrottle.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	t.Cleanup(app.Close)

	page, err := os.ReadFile("../../docs/deployment.md")
	require.NoError(t, err)
	block := regexp.MustCompile("(?s)```haproxy\n(.*?)```").FindSubmatch(page)
	require.NotNil(t, block)
	config, addr := string(block[1]), testserver.Loopback(testserver.FreePort(t))
	for old, substitute := range map[string]string{
		"option forwardfor": option, "bind :80": "bind " + addr, "127.0.0.1:8080": app.Listener.Addr().String(),
	} {
		require.Contains(t, config, old)
		config = strings.Replace(config, old, substitute, 1)
	}
	testserver.HAProxy(t, addr, config)
	return "http://" + addr
}

// passing sends 20 requests from a loopback address, each claiming another sender.
func passing(t *testing.T, url, from string) (passed int) {
	transport := &http.Transport{DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).DialContext}
	defer transport.CloseIdleConnections()
	for i := range 20 {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		require.NoError(t, err)
		r.Header.Set("X-Forwarded-For", fmt.Sprintf("203.0.113.%d", i))
		response, err := transport.RoundTrip(r)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Contains(t, []int{http.StatusOK, http.StatusTooManyRequests}, response.StatusCode)
		if response.StatusCode == http.StatusOK {
			passed++
		}
	}
	return passed
}

func TestHAProxyNamesTheClient(t *testing.T) {
	url := behindHAProxy(t, "option forwardfor")
	assert.Equal(t, 3, passing(t, url, "127.0.2.1"), "a forged header gains nothing")
	assert.Equal(t, 3, passing(t, url, "127.0.2.2"), "another client has its own limit")
}

func TestHAProxySetUpsThatTheManualWarnsOf(t *testing.T) {
	for _, option := range []string{"", "option forwardfor if-none"} {
		assert.Equal(t, 20, passing(t, behindHAProxy(t, option), "127.0.2.1"), "with %q, a client picks its address", option)
	}
}

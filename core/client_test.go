package core_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

func threeAnHour() core.Config {
	return core.Config{Rules: []core.Rule{{Limit: core.SlidingWindow(3, time.Hour)}}}
}

// proxied sends a request for each of so many visitors through 10.0.0.1.
func (a *app) proxied(visitors int) {
	for i := range visitors {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = "10.0.0.1:1234"
		r.Header.Set("X-Forwarded-For", fmt.Sprintf("203.0.113.%d", i))
		a.serve(r)
	}
}

func TestProxyWarningLastsAsLongAsItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(threeAnHour())
		for range 12 {
			a.proxied(40)
			time.Sleep(5 * time.Minute)
			require.Contains(t, a.Health().ProxyWarning, "Config.Proxies.Trusted")
		}
		assert.Equal(t, 1, a.logged("Config.Proxies.Trusted"))

		for range 11 {
			a.proxied(1)
			time.Sleep(time.Minute)
		}
		assert.Empty(t, a.Health().ProxyWarning, "one visitor doesn't keep it up")

		a.proxied(40)
		assert.Equal(t, 2, a.logged("Config.Proxies.Trusted"), "its return is logged")
	})
}

func TestOnlyAnUpdateOfProxiesClearsTheWarning(t *testing.T) {
	a, config := newApp(threeAnHour()), threeAnHour()
	a.proxied(40)
	config.Exempt = []string{"192.0.2.1"}
	require.NoError(t, a.Update(config))
	assert.NotEmpty(t, a.Health().ProxyWarning)
	assert.Equal(t, 5, a.admitted("", 5), "the new Exempt holds")

	config.Proxies.Trusted = []string{"10.0.0.1"}
	require.NoError(t, a.Update(config))
	a.proxied(40)
	assert.Empty(t, a.Health().ProxyWarning)
}

func TestAnonymousCounterOfATunnel(t *testing.T) {
	a := newApp(core.Config{Rules: byUser(core.SlidingWindow(3, time.Hour))})
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "[2002:cb00:7109:1::1]:1"
	a.serve(r)
	for _, address := range []string{"203.0.113.9", "2002:cb00:7109:2::2"} {
		quota, err := a.AnonymousCounter("", address).Peek(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 2, quota.Remaining, address)
	}
}

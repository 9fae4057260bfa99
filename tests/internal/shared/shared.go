// Package shared runs tests on every kind of shared store. The tests of a package
// share one server of each kind. Each test has keys and a fault proxy of its own,
// so all can run side by side:
//
//	func TestMain(m *testing.M) { shared.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		shared.OnEveryStore(t, func(t *testing.T, site *shared.Site) {
//			a, b := site.Open(), site.Open() // the stores of two instances
//			site.Stall()
//			site.Resume()
//		})
//	}
//
// A test that kills or reconfigures a server gets its own from [Kind.Start].
package shared

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/stores"
)

// OnEveryStore runs test on a site of each kind, side by side with other tests.
func OnEveryStore(t *testing.T, test func(*testing.T, *Site)) {
	t.Parallel()
	for _, kind := range Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			test(t, kind.Site(t))
		})
	}
}

// A Site is one test's keys on a server, behind a proxy that makes its faults.
type Site struct {
	*testserver.Proxy
	Kind *Kind

	t      testing.TB
	server string
	prefix string
}

// Site returns a new site on the package's server.
func (k *Kind) Site(t testing.TB) *Site { return k.SiteAt(t, k.Server(t).Addr) }

// SiteAt returns a new site on the server at addr.
func (k *Kind) SiteAt(t testing.TB, addr string) *Site {
	site := &Site{Proxy: testserver.NewProxy(t, addr), Kind: k, t: t, server: addr}
	site.prefix = "t" + strings.ToLower(rand.Text()[:12])
	if k.prepare != nil {
		k.prepare(t, addr, site.prefix)
	}
	return site
}

// Open returns the store of one more instance, with a client that has default options.
func (s *Site) Open() stores.Store { return s.Kind.open(s.t, s.Addr, s.prefix) }

// OpenDirect is Open for an instance that the proxy's faults don't reach.
func (s *Site) OpenDirect() stores.Store { return s.Kind.open(s.t, s.server, s.prefix) }

// Elsewhere returns the same keys behind another proxy.
func (s *Site) Elsewhere() *Site {
	other := *s
	other.Proxy = testserver.NewProxy(s.t, s.server)
	return &other
}

// Prefix is what a store that the test opens itself needs in order to share the site's keys.
func (s *Site) Prefix() string { return s.prefix }

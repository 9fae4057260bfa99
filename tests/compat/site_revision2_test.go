package compat

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/admin"
	"github.com/throttle/throttle/core/device"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/preset"
)

// This file is the part of the application that needs format 1, revision 2. It
// must compile against 062cb71 and against today's code.

// later is when the histories that write documents begin. Memcached is told their
// expiry as a date, which its real clock would pass one day. After 2038 it is told none.
const later = 12 * 365 * 24 * hour

var (
	week      = core.CalendarWeek(10, "America/New_York")
	billing   = core.BillingMonth(10, time.Date(2025, time.January, 5, 9, 30, 0, 0, time.UTC))
	manySlots = core.Concurrent(4000)
)

// neighbours are peerV6, another peer in its /56, and one that shares only its /48.
var neighbours = []string{peerV6, "[2001:db8:1:3::1]:4000", "[2001:db8:1:100::1]:4000"}

func (s *site) networks() *core.Limiter {
	wider := []core.Network{{Bits: 56, Times: 4}, {Bits: 48, Times: 16}}
	return s.limiter(core.Rule{Name: "address", Key: core.IP(), Limit: fixed, Networks: wider})
}

// A change is an override or a ban. Without a rule, its key is a network.
type change struct {
	rule, key string
	core.Override
	by string
}

// changes has every kind of entry, and every kind of limit. The release made one
// each second from later on. No two have the same reason.
func changes() []change {
	limit := func(key string, limit core.Limit) change {
		return change{"tenant", key, core.Override{Limit: limit, Reason: "a limit for " + key}, "mara"}
	}
	network := func(network string, length time.Duration) change {
		return change{"", network, core.Override{Ban: true, For: length, Reason: "a ban on " + network}, ""}
	}
	berlin, _ := time.LoadLocation("Europe/Berlin") // the zones are compiled in
	return []change{
		limit("sliding", core.SlidingWindow(5000, minute)),
		limit("odd period", core.SlidingWindow(21, 90*time.Second+500*time.Millisecond)),
		limit("fixed", core.FixedWindow(22, 48*hour)),
		limit("bucket", core.TokenBucket(5, time.Second, 23)),
		limit("slots", core.Concurrent(24)),
		limit("day", core.CalendarDay(25, "America/Port-au-Prince")),
		limit("week", core.CalendarWeek(26, "Europe/Berlin")),
		limit("month", core.CalendarMonth(27, "UTC")),
		limit("billing", core.BillingMonth(28, time.Date(2025, time.January, 31, 0, 0, 0, 0, time.UTC))),
		limit("billing in a zone", core.BillingMonth(29, time.Date(2025, time.June, 5, 9, 30, 15, 0, berlin))),
		limit("billing at an offset", core.BillingMonth(30, time.Date(2025, time.June, 5, 9, 30, 0, 0, india))),
		limit("exempt", core.Unlimited()),
		{"tenant", "launch", core.Override{Limit: core.FixedWindow(31, hour), For: hour, Reason: longText}, "José"},
		{"tenant", "fraud", core.Override{Ban: true}, ""},
		{"tenant", "unpaid", core.Override{Ban: true, For: 2 * hour, Reason: "unpaid"}, "billing"},
		{"key", "k_7f3a", core.Override{Ban: true, Reason: "leaked"}, "mara"},
		{"address", "192.0.2.77", core.Override{Limit: core.FixedWindow(32, hour), Reason: "office"}, "mara"},
		network("203.0.113.0/24", 3*hour),
		network("198.51.100.7", 0),
		network("2001:db8:1::/48", 0),
		network("2001:db8:2:3::/64", 4*hour),
		network("2001:db8:4::1/128", 0),
	}
}

var india = time.FixedZone("", 5*3600+1800)

func (s *site) overridden() *core.Limiter {
	return s.limiter(
		core.Rule{Name: "tenant", Key: core.Public(core.Value("tenant")), Limit: fixed},
		core.Rule{Name: "key", Key: core.Header("X-Key"), Limit: fixed},
		core.Rule{Name: "address", Key: core.IP(), Limit: fixed},
	)
}

// addresses returns 198.51.100.from up to, but without, 198.51.100.to.
func addresses(from, to int) (list []string) {
	for i := from; i < to; i++ {
		list = append(list, netip.AddrFrom4([4]byte{198, 51, 100, byte(i)}).String())
	}
	return list
}

var plans = map[string]core.Limit{"free": fixed, "pro": core.TokenBucket(1, hour, 50), "team": week, "paid": billing}

// planned returns a limiter whose limit the header X-Plan picks, and its operator's page.
func (s *site) planned() (*core.Limiter, http.Handler) {
	page := admin.MustNew(admin.Config{Authorize: func(*http.Request) (string, bool) { return "mara", true }})
	plan := func(r core.Request) (core.Limit, error) { return plans[r.HTTP().Header.Get("X-Plan")], nil }
	config := s.config(core.Rule{Name: "quota", Key: core.Header("X-Key"), LimitFunc: plan})
	config.Observers = []core.Observer{page}
	return core.MustNew(config), page
}

func knownDevices() *device.Devices {
	return device.MustNew(device.Options{
		Secrets:   []string{secret},
		Normalize: ident.NormalizeUsername,
		Stamp:     func(_ context.Context, name string) (string, error) { return "the password of " + name, nil },
	})
}

// deviceLogin returns the login preset, with some of its rules turned off.
func (s *site) deviceLogin(unlimited ...string) *core.Limiter {
	config := preset.Login(ident.Username(core.Field("user")), preset.LoginOptions{Devices: knownDevices()})
	config.Store = s.store
	config.StoreTimeout = patience
	for _, name := range unlimited {
		rule := preset.Rule(&config, name)
		rule.Limit = core.Unlimited()
		rule.Networks = nil
	}
	return core.MustNew(config)
}

// attempt is a login from the browser that has the recording's cookie.
func (s *site) attempt(user string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader(fmt.Sprintf(`{"user": %q}`, user)))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Cookie", s.Cookie)
	return r
}

func (s *site) list(limiter *core.Limiter) []core.OverrideEntry {
	entries, err := limiter.Overrides(s.Context())
	require.NoError(s, err)
	return entries
}

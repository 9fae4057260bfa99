package core

import (
	"time"

	"github.com/throttle/throttle/stores"
)

// A Limit says how much a key may use. In each kind, n = 0 refuses everyone.
// Changing n or a burst keeps what was used; another period or kind starts afresh.
type Limit = stores.Limit

// A Block shuts a key out for a time once it has exceeded its rule.
type Block = stores.Block

// FixedWindow allows n in a window of length per that opens at a key's first
// request. It is the cheapest limit, but up to 2n can pass across an edge.
func FixedWindow(n int, per time.Duration) Limit { return stores.FixedWindow(n, per) }

// SlidingWindow allows no more than n in any span of length per. It is exact up
// to n = 64. Above that, quota may return up to per/32 late, and never early.
func SlidingWindow(n int, per time.Duration) Limit { return stores.SlidingWindow(n, per) }

// TokenBucket allows burst at once, and then n each per, evenly spread.
func TokenBucket(n int, per time.Duration, burst int) Limit {
	return stores.TokenBucket(n, per, burst)
}

// Concurrent allows n requests in flight, for n up to 10,000. A slot is renewed
// while its handler runs, and a crashed instance loses it within 30 seconds.
func Concurrent(n int) Limit { return stores.Concurrent(n) }

// CalendarDay allows n from one midnight to the next in an IANA time zone, such
// as "UTC" or "Europe/Berlin".
func CalendarDay(n int, zone string) Limit { return stores.CalendarDay(n, zone) }

// CalendarWeek allows n in each week of an IANA time zone, from Monday to Sunday.
func CalendarWeek(n int, zone string) Limit { return stores.CalendarWeek(n, zone) }

// CalendarMonth allows n in each month of an IANA time zone.
func CalendarMonth(n int, zone string) Limit { return stores.CalendarMonth(n, zone) }

// BillingMonth allows n in a month that renews at anchor's day and time, in
// anchor's zone. A month that is too short for that day renews on its last. An
// anchor in time.Local keeps its offset from UTC all year.
//
// If a key's anchor changes, its running month keeps its count and its end.
func BillingMonth(n int, anchor time.Time) Limit { return stores.BillingMonth(n, anchor) }

// Unlimited allows everything and counts nothing. It is meant for a LimitFunc.
func Unlimited() Limit { return stores.Unlimited() }

// ParseLimit reads a limit from text, in any letter case and spacing. Only a lone M
// is refused, since it may mean months.
//
//	600/minute, 600 per minute, 5/5m    SlidingWindow
//	600/minute fixed                    FixedWindow
//	10/second burst 20                  TokenBucket
//	5 in flight                         Concurrent
//	1000/calendar day Europe/Berlin     CalendarDay; also week and month
//	1000/billing month day 31 UTC       BillingMonth; also "day 31 at 09:30 UTC"
//	unlimited                           Unlimited
//
// A Limit is also a TextMarshaler and a TextUnmarshaler, for JSON, YAML and flag.TextVar.
func ParseLimit(text string) (Limit, error) { return stores.ParseLimit(text) }

func isUnlimited(limit Limit) bool { return limit.Algorithm() == stores.AlgorithmUnlimited }

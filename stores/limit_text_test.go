package stores_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/throttle/throttle/stores"
)

func ExampleParseLimit() {
	limit, _ := stores.ParseLimit("10/second burst 20")
	fmt.Println(limit == stores.TokenBucket(10, time.Second, 20))
	// Output: true
}

func TestParseLimit(t *testing.T) {
	for want, texts := range map[stores.Limit][]string{
		stores.SlidingWindow(600, time.Minute): {
			"600/minute", "600 per minute", " 600 /\tmin\r\n", "600/1m", "600 requests per 60 seconds", "600r/m", "600\u00a0per\u00a0minute", "600/minute sliding",
		},
		stores.SlidingWindow(5, 5*time.Minute):        {"5/5m", "5 per 5 minutes", "5 every 05 mins"},
		stores.SlidingWindow(10_000, 90*time.Minute):  {"10,000/1h30m", "10_000/1.5h", "10000 per 1 hour 30 minutes"},
		stores.SlidingWindow(0, 7*24*time.Hour):       {"0/week", "0/7d"},
		stores.FixedWindow(3, 250*time.Millisecond):   {"3/250ms fixed", "3/.25s, fixed", "3 per 250ms (fixed window)"},
		stores.TokenBucket(10, time.Second, 20):       {"10/second burst 20", "10/s, burst=20", "10 per second with a burst of 20"},
		stores.Concurrent(5):                          {"5 in flight", "5 concurrent", "5 requests in  flight"},
		stores.Unlimited():                            {"unlimited"},
		stores.CalendarDay(9, "UTC"):                  {"9/calendar day UTC", "9 per calendar day (UTC)"},
		stores.CalendarWeek(9, "America/New_York"):    {"9/calendar week in America/New_York"},
		stores.CalendarMonth(9, "Europe/Berlin"):      {"9/calendar month Europe/Berlin"},
		billing(t, 9, "2026-01-31 00:00:00", "UTC"):   {"9/billing month day 31 UTC", "9 per billing month (day 31 at 00:00:00 UTC)"},
		billing(t, 9, "2026-05-02 09:30:00", "Japan"): {"9/billing month from day 2 at 9:30 in Japan"},

		stores.BillingMonth(9, time.Date(2026, 1, 2, 0, 0, 0, 0, time.FixedZone("", -19800))): {"9/billing month day 2 UTC-05:30", "9/billing month day 2 -05:30"},
	} {
		for _, text := range texts {
			upper := strings.ToUpper(text)
			if strings.HasSuffix(upper, "M") && !strings.Contains(upper, "H") {
				upper += "IN" // a lone M may be a month
			}
			for _, text := range []string{text, upper, strings.ToLower(text)} {
				got, err := stores.ParseLimit(text)
				require.NoError(t, err)
				assert.True(t, want == got, "%q gave %v", text, got)
			}
		}
	}
}

func TestParseLimitSaysWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 `"600/minute"`,
		"600":                              "a period after the number",
		"-1/s":                             "a whole number",
		"1.5/s":                            "a whole number",
		"1,5/s":                            "a whole number",
		"10k/s":                            `in place of "10k/s", write the whole number in digits`,
		"1.5K/s":                           "digits alone",
		"1M/day":                           "digits alone",
		"2 million per day":                "digits alone",
		"1e6/day":                          "digits alone",
		"10 000/day":                       "digits alone",
		"5/s burst 1k":                     "digits alone",
		"0.5/second":                       `a longer period, such as "30/minute"`,
		"99999999999999999999/s":           "a number up to",
		"5/":                               "ends too soon",
		"5/60":                             "a period such as",
		"5/minuet":                         `in place of "minuet"`,
		"5/1.2.3s":                         "no number",
		"5/0s":                             "a millisecond to ten years",
		"5/99999999999999999999d":          "too long",
		"5/month":                          "calendar month UTC",
		"5/day UTC":                        `a zone goes with "calendar"`,
		"5/s burst":                        `after "burst"`,
		"5/s burst 0":                      "the burst is 0",
		"5/s burst 2 fixed":                `in place of "fixed"`,
		"10001 in flight":                  "at most 10000",
		"5/calendar year UTC":              `"week"`,
		"5/calendar day":                   "a time zone",
		"5/calendar day Berlin":            "Europe/Berlin",
		"5/calendar day local":             "unknown time zone",
		"5/billing month UTC":              "a day from 1 to 31",
		"5/billing month day 32 UTC":       "a day from 1 to 31",
		"5/billing month day 1 at 24:00 Z": "a time from 00:00",
		"5/billing month day 1 Mars":       "Europe/Berlin",
		strings.Repeat("1", 1<<20):         "at most 256",
	} {
		kept := stores.Concurrent(1)
		_, err := stores.ParseLimit(text)
		assert.ErrorContains(t, err, want)
		if text != "" {
			assert.Equal(t, err, kept.UnmarshalText([]byte(text)))
			assert.Equal(t, stores.Concurrent(1), kept)
		}
	}
}

func TestEveryLimitRoundTrips(t *testing.T) {
	zones := rapid.SampledFrom([]string{"UTC", "Etc/UTC", "Europe/Berlin", "America/Port-au-Prince", "Etc/GMT+5", "EST5EDT", "EST", "Indian/Cocos"})
	limits := rapid.Custom(func(t *rapid.T) stores.Limit {
		n, zone := rapid.IntRange(0, 1<<31-1).Draw(t, "n"), zones.Draw(t, "zone")
		unit := rapid.SampledFrom([]time.Duration{1, time.Millisecond, time.Second, time.Hour}).Draw(t, "unit")
		per := max(time.Duration(rapid.Int64Range(0, int64(stores.MaxPeriod)).Draw(t, "per")).Truncate(unit), time.Millisecond)
		location, err := time.LoadLocation(zone)
		require.NoError(t, err)
		anchor := time.Unix(rapid.Int64Range(0, 1<<32).Draw(t, "anchor"), 5)
		return rapid.SampledFrom([]stores.Limit{
			{}, stores.Unlimited(), stores.Concurrent(n % 10_000), stores.FixedWindow(n, per), stores.SlidingWindow(n, per), stores.TokenBucket(n, per, n/2+1),
			stores.CalendarDay(n, zone), stores.CalendarWeek(n, zone), stores.CalendarMonth(n, zone),
			stores.BillingMonth(n, anchor), stores.BillingMonth(n, anchor.In(location)),
			stores.BillingMonth(n, anchor.In(time.FixedZone("odd", rapid.IntRange(-86399, 86399).Draw(t, "offset")))),
		}).Draw(t, "limit")
	})
	for seed := range 3000 {
		limit, back := limits.Example(seed), stores.Concurrent(1)
		text, err := json.Marshal(limit)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &back))
		require.True(t, limit == back, "%s came back as %v", text, back)
	}
	_, err := stores.FixedWindow(-1, time.Second).MarshalText()
	assert.ErrorContains(t, err, "n is -1")
}

func TestTextWithTwoReadingsIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"0,500/second":             "a whole number",
		"1234,567/second":          "a whole number",
		"1000/1M":                  "a minute or a month",
		"1000 per M":               "a minute or a month",
		"1000/3 M burst 5":         "a minute or a month",
		"5/s, 100m":                "a second period",
		"5/1m 15m":                 "a second period",
		"100/hour 10m":             "a second period",
		"1/calendar day localtime": "all instances share",
	} {
		_, err := stores.ParseLimit(text)
		assert.ErrorContains(t, err, want, text)
	}
}

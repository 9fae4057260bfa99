package compat

import (
	"encoding/hex"
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
)

// A reading checks a recording. The history of the same name in testdata/record says
// what the release had done.
type reading func(*site)

func readRecordings(t *testing.T, server serverKind, addr, release string, groups ...map[string][]reading) {
	text, err := os.ReadFile(filepath.Join("testdata", release, "stored", server.name+".json"))
	require.NoError(t, err)
	var recordings map[string]recording
	require.NoError(t, json.Unmarshal(text, &recordings))
	all := map[string][]reading{}
	for _, group := range groups {
		maps.Copy(all, group)
	}
	names := slices.Sorted(maps.Keys(all))
	require.Equal(t, names, slices.Sorted(maps.Keys(recordings)))
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			for _, read := range all[name] { // each on a fresh copy
				synctest.Test(t, func(t *testing.T) {
					s := newSite(t, server.connect(t, addr), recordings[name])
					s.others = recordings
					read(s)
					synctest.Wait() // for a refresh of the overrides, which needs the client
				})
			}
		})
	}
}

// barReadings are for what only the first release wrote.
func barReadings() map[string][]reading {
	return map[string][]reading{"bar": {readBar(core.Block{})}, "bar on a blocking rule": {readBar(block)}}
}

// counterReadings are for what every release writes.
func counterReadings() map[string][]reading {
	all := map[string][]reading{
		"fixed window":          {readFixedWindow},
		"sliding window":        {readSlidingWindow},
		"merged sliding window": {readMergedWindow},
		"bucket":                {readBucket},
		"refundable bucket":     {readRefundableBucket},
		"calendar day":          {readCalendar(day, time.Date(2026, time.March, 29, 22, 0, 0, 0, time.UTC))},
		"calendar month":        {readCalendar(month, time.Date(2026, time.April, 1, 4, 0, 0, 0, time.UTC))},
		"slots":                 {readSlots},
		"debt":                  {readDebt},
		"keys":                  {readKeys("")},
		"keys with a secret":    {readKeys(secret)},
		"odd prefix":            {readFixedWindow},
		"long prefix":           {readFixedWindow},
		"challenge":             {readChallenge, readLapsedChallenge},
		"hosted captcha":        {readHostedCaptcha},
	}
	for name, limit := range timed {
		all["blocked "+name] = readBlock(limit, 2*hour, 4*hour)
		all["twice blocked "+name] = readBlock(limit, 6*hour, 8*hour)
	}
	return all
}

func (t tenant) peek(cost int) core.Quota {
	t.Helper()
	quota, err := t.counter.WithCost(cost).Peek(t.Context())
	require.NoError(t, err)
	return quota
}

// has checks what is left, and how long after start the quota is whole.
func (t tenant) has(remaining int, whole time.Duration) {
	t.Helper()
	quota := t.peek(1)
	assert.Equal(t, remaining, quota.Remaining, "remaining")
	assert.Equal(t, whole.String(), quota.Reset.Sub(start).String(), "whole at")
}

// fitsAt checks how long after start a cost fits.
func (t tenant) fitsAt(cost int, offset time.Duration) {
	t.Helper()
	assert.Equal(t, offset.String(), (time.Since(start) + t.peek(cost).RetryAfter).String(), "when a cost of %d fits", cost)
}

// refundLast gives back the release's last charge. Only the store can be asked,
// since a Decision ends with its process.
func (t tenant) refundLast(limit core.Limit) {
	t.Helper()
	id, err := hex.DecodeString(t.ID)
	require.NoError(t, err)
	refund := stores.Op{Verb: stores.Refund, ID: stores.ID(id), Limit: limit, Cost: t.Receipt.Cost, Receipt: t.Receipt}
	require.NoError(t, t.store.Apply(t.Context(), []stores.Op{refund}))
}

func readFixedWindow(s *site) {
	t := s.tenant(fixed, core.Block{})
	s.at(20 * minute)
	t.has(3, hour)
	t.fitsAt(4, hour)
	t.spend(1)
	t.has(2, hour)
	t.refundLast(fixed)
	t.has(5, hour)
	s.at(hour)
	t.has(10, hour)
}

func readSlidingWindow(s *site) {
	t := s.tenant(sliding, core.Block{})
	s.at(30 * minute)
	t.has(0, 85*minute)
	t.fitsAt(2, 60*minute)
	t.fitsAt(3, 70*minute)
	t.fitsAt(5, 70*minute)
	t.fitsAt(6, 85*minute)
	t.refundLast(sliding)
	t.has(5, 70*minute)
	s.at(hour)
	t.spend(7)
	t.fitsAt(3, 70*minute)
}

func readMergedWindow(s *site) {
	t := s.tenant(merged, core.Block{})
	s.at(31 * minute)
	t.has(700, 62*minute+40*time.Second)
	t.spend(700)
	for cell := range 31 {
		freed := time.Duration(32+cell)*minute + 40*time.Second
		t.fitsAt(300*cell+1, freed)
		t.fitsAt(300*cell+300, freed)
	}
}

func readBucket(s *site) {
	t := s.tenant(bucket, core.Block{})
	s.at(100 * time.Second)
	t.has(0, 11*minute)
	t.fitsAt(1, 2*minute)
	s.at(4 * minute)
	t.spend(2)
	t.has(1, 13*minute)
}

func readRefundableBucket(s *site) {
	t := s.tenant(bucket, core.Block{})
	s.at(3 * minute)
	t.has(5, 8*minute)
	t.refundLast(bucket)
	t.has(9, 4*minute) // a bucket that had forgotten its charges would have 7
}

func readCalendar(limit core.Limit, end time.Time) reading {
	return func(s *site) {
		t, whole := s.tenant(limit, core.Block{}), end.Sub(start)
		s.at(3 * hour)
		t.has(3, whole)
		t.spend(3)
		t.fitsAt(1, whole)
		s.at(whole)
		t.has(10, whole)
	}
}

func readSlots(s *site) {
	t := s.tenant(slots, core.Block{})
	for _, step := range []struct {
		at   time.Duration
		free int
	}{{24*time.Second - time.Microsecond, 0}, {24 * time.Second, 1}, {29*time.Second - time.Microsecond, 1}, {29 * time.Second, 3}} {
		s.at(step.at)
		assert.Equal(t, step.free, t.peek(1).Remaining, "free slots at %v", step.at)
	}
}

func readDebt(s *site) {
	s.at(minute)
	t := s.tenant(bucket, core.Block{})
	t.has(0, 25*minute)
	t.fitsAt(1, 16*minute)
	// Only a larger plan shows how far a window is overdrawn.
	s.tenant(core.FixedWindow(30, hour), core.Block{}).has(5, hour)
	s.tenant(core.SlidingWindow(30, hour), core.Block{}).has(5, hour)
}

// readBlock checks a block's end, and the next one's length up to the moment when
// the key stops being a repeat offender.
func readBlock(limit core.Limit, end, next time.Duration) []reading {
	offendAt := func(offset, want time.Duration) reading {
		return func(s *site) {
			t := s.tenant(limit, block)
			s.at(end - minute)
			t.has(0, end)
			assert.Equal(t, minute, t.charge(1).RetryAfter)
			s.at(offset)
			assert.Equal(t, want, t.offend(), "the block for an offence at %v", offset)
		}
	}
	forgotten := end + block.Max
	return []reading{offendAt(end, next), offendAt(forgotten-time.Microsecond, next), offendAt(forgotten, block.For)}
}

// readBar expects the bar to be ignored, unlike the release, and the count kept.
func readBar(block core.Block) reading {
	return func(s *site) {
		t := s.tenant(fixed, block)
		s.at(minute)
		t.has(7, hour)
		t.spend(7)
		t.has(0, hour)
	}
}

func readKeys(secret string) reading {
	return func(s *site) {
		s.secret = secret
		limiter := s.limiter(keyRules()...)
		const v4, v6 = "192.0.2.77", "2001:db8:1:2::1"
		// The release served one request from peerV4 and two from peerV6.
		used := map[int][]core.Counter{
			1: {
				limiter.Counter("default", v4), limiter.Counter("address", v4), limiter.Counter("network", "192.0.2.1"),
				limiter.AnonymousCounter("missing", v4), limiter.AnonymousCounter("join", v4, "Key-17", v4, ""),
			},
			2: {
				limiter.Counter("default", v6), limiter.Counter("address", v6), limiter.Counter("network", "2001:db8:1::"),
				limiter.AnonymousCounter("missing", v6), limiter.AnonymousCounter("join", v6, "Key-17", v6, ""),
			},
			3: {
				limiter.Counter("global"), limiter.Counter("header", "Key-17"), limiter.Counter("bearer", "abc"),
				limiter.Counter("host", "api.example.com"), limiter.Counter("cookie", "a b"), limiter.Counter("integer", "42"),
				limiter.Counter("long", longText), limiter.Counter("param", "7"), limiter.Counter("route", "/items/{id}"),
				limiter.Counter("username", "jose"), limiter.Counter("email", "ann+shop@xn--bcher-kva.de"),
				limiter.Counter("inbox", "ann@xn--bcher-kva.de"), limiter.Counter("phone", "+12025550100"),
			},
		}
		expect := func(rounds int) {
			for each, counters := range used {
				for _, counter := range counters {
					quota, err := counter.Peek(s.Context())
					require.NoError(s, err)
					assert.Equal(s, 10-rounds*each, quota.Remaining, "rule %s, key %s", quota.Rule, counter)
				}
			}
		}
		s.at(minute)
		expect(1)
		for _, peer := range []string{peerV4, peerV6, peerV6} {
			require.Zero(s, s.serve(limiter, request(peer)))
		}
		expect(2) // requests reach the same counters as text does
	}
}

func (s *site) answerChallenge() core.Problem {
	r := request(peerV4)
	r.Header.Set("Challenge-Token", s.Token)
	r.Header.Set("Challenge-Answer", "seven")
	return s.serve(s.login(), r)
}

func readChallenge(s *site) {
	s.at(2*minute - time.Microsecond)
	assert.Equal(s, "rate_limit_exceeded", s.serve(s.login(), request(peerV4)).Code, "the budget for challenges is spent")
	assert.Zero(s, s.answerChallenge())
	assert.Equal(s, http.StatusTooManyRequests, s.answerChallenge().Status, "a token is good once")
}

func readLapsedChallenge(s *site) {
	s.at(2 * minute)
	assert.Equal(s, "challenge_required", s.answerChallenge().Code)
}

func readHostedCaptcha(s *site) {
	s.at(minute)
	assert.False(s, s.passesCaptcha("tried"))
	assert.True(s, s.passesCaptcha("new"))
}

package compat

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

// revision2Readings are for what testdata/record/062cb71_test.go has done.
func revision2Readings() map[string][]reading {
	return map[string][]reading{
		"calendar week":           {readCalendar(week, time.Date(2026, time.March, 30, 4, 0, 0, 0, time.UTC))},
		"billing month":           {readCalendar(billing, time.Date(2026, time.April, 5, 9, 30, 0, 0, time.UTC))},
		"networks":                {readNetworks},
		"many slots":              {readManySlots, holdSlotsBesideRecordedOnes},
		"overrides":               {readOverrides(""), removeOverrides},
		"overrides with a secret": {readOverrides(secret)},
		"bans":                    {readBansAndTheirLifting},
		"lifted bans":             {readLiftedBans},
		"plans":                   {readPlans},
		"device":                  {readDevice, readAllDevices, readLapsingCookie},
	}
}

func (s *site) remaining(counter core.Counter) int {
	s.Helper()
	quota, err := counter.Peek(s.Context())
	require.NoError(s, err)
	return quota.Remaining
}

func readNetworks(s *site) {
	limiter := s.networks()
	expect := func(rounds int) {
		assert.Equal(s, 10-rounds, s.remaining(limiter.Counter("address", "2001:db8:1:2::")))
		assert.Equal(s, 40-2*rounds, s.remaining(limiter.Counter("address/56", "2001:db8:1:ff::")))
		assert.Equal(s, 160-3*rounds, s.remaining(limiter.Counter("address/48", "2001:db8:1:ffff::")))
	}
	s.at(minute)
	expect(1)
	for _, peer := range neighbours {
		require.Zero(s, s.serve(limiter, request(peer)))
	}
	expect(2)
}

// The release held 100 slots from 0 s, 900 from 1 s, 700 from 1.2 s, 700 from 3 s and 5 from 4 s.
const recordedSlots = 2405

// readManySlots allows a lease that spilled to lapse 0.75 s late, but none early.
func readManySlots(s *site) {
	t := s.tenant(manySlots, core.Block{})
	const ms, tick = time.Millisecond, time.Microsecond
	for _, step := range []struct {
		at   time.Duration
		held int
	}{
		{5000 * ms, recordedSlots}, {24_000*ms - tick, recordedSlots},
		{24_000 * ms, 2305}, {25_000*ms - tick, 2305},
		{25_750 * ms, 705}, {27_000*ms - tick, 705},
		{27_750 * ms, 5}, {28_000*ms - tick, 5},
		{28_000 * ms, 0},
	} {
		s.at(step.at)
		assert.Equal(s, step.held, 4000-t.peek(1).Remaining, "slots held at %v", step.at)
	}
}

func holdSlotsBesideRecordedOnes(s *site) {
	t := s.tenant(manySlots, core.Block{})
	const free = 4000 - recordedSlots
	s.at(4 * time.Second)
	assert.False(s, t.charge(free+1).Allowed)
	brief := t.charge(free - 790)
	long := t.charge(790)
	require.True(s, brief.Allowed)
	require.True(s, long.Allowed)
	assert.False(s, t.charge(1).Allowed)
	brief.Release()
	synctest.Wait()
	assert.Equal(s, free-790, t.peek(1).Remaining)

	for at := 6 * time.Second; at <= 30*time.Second; at += 2 * time.Second {
		s.at(at) // in steps, so that the server's clock keeps up with the renewals
	}
	assert.Equal(s, 4000-790, t.peek(1).Remaining, "the release's slots have lapsed, and ours were renewed")
	long.Release()
	synctest.Wait()
	assert.Equal(s, 4000, t.peek(1).Remaining)
}

// counter returns a counter that the change applies to.
func (c change) counter(limiter *core.Limiter) core.Counter {
	if c.rule == "" {
		address, _, _ := strings.Cut(c.key, "/")
		return limiter.Counter("address", address)
	}
	return limiter.Counter(c.rule, c.key)
}

// readOverrides checks every field of every entry, since a part that can't be read counts as empty.
func readOverrides(secret string) reading {
	return func(s *site) {
		s.secret = secret
		limiter := s.overridden()
		s.at(later + minute)
		entries := s.list(limiter)
		require.Len(s, entries, len(changes()))
		slices.Reverse(entries)
		for i, c := range changes() {
			since := start.Add(later + time.Duration(i)*time.Second)
			want := core.OverrideEntry{
				ID: entries[i].ID, Rule: c.rule, Key: c.key, Limit: c.Limit, Ban: c.Ban, Reason: c.Reason, By: c.by,
				Since: since.Local(),
			}
			if c.rule == "key" {
				want.Key = c.counter(limiter).String() // a fingerprint
			}
			if c.For != 0 {
				want.Until = want.Since.Add(c.For)
			}
			assert.Equal(s, want, entries[i])
		}
		for _, at := range []time.Duration{minute, 90 * minute, 5 * hour} {
			s.at(later + at)
			for _, c := range changes() {
				s.obeys(limiter, c, c.For == 0 || c.For > at)
			}
		}
	}
}

func (s *site) obeys(limiter *core.Limiter, c change, inForce bool) {
	s.Helper()
	if inForce && c.Limit == core.Unlimited() {
		decision, err := limiter.Charge(s.Context(), c.counter(limiter).WithCost(11))
		require.NoError(s, err)
		assert.True(s, decision.Allowed, c.key)
		return
	}
	want := fixed.Capacity()
	if inForce && c.Ban {
		want = 0
	} else if inForce {
		want = c.Limit.Capacity()
	}
	assert.EqualValues(s, want, s.remaining(c.counter(limiter)), "%s at %v", c.key, time.Since(start)-later)
}

// removeOverrides uses the IDs that the release listed, and rewrites the parts that it wrote.
func removeOverrides(s *site) {
	limiter := s.overridden()
	s.at(later + minute)
	want := s.list(limiter)
	require.Len(s, want, len(s.OverrideIDs))
	for i := len(want) - 1; i >= 0; i -= 2 {
		require.NoError(s, limiter.RemoveOverride(s.Context(), s.OverrideIDs[i]))
		want = slices.Delete(want, i, i+1)
	}
	assert.Equal(s, want, s.list(s.overridden()))
}

// bansOnly checks the list, and then each address by itself, which is looked up in one part.
func (s *site) bansOnly(limiter *core.Limiter, want []string) {
	s.Helper()
	var listed []string
	for _, entry := range s.list(limiter) {
		listed = append(listed, entry.Key)
	}
	assert.ElementsMatch(s, want, listed)
	for _, address := range want {
		entries, err := limiter.Counter("address", address).Overrides(s.Context())
		require.NoError(s, err)
		assert.Len(s, entries, 1, address)
	}
}

func readLiftedBans(s *site) {
	s.at(later + 26*hour)
	s.bansOnly(s.overridden(), addresses(20, 80))
}

// readBansAndTheirLifting is an instance that knew the bans, and was idle while the
// release lifted some. Only the parts' clearings, and their note of those that they
// have forgotten, keep it from putting the bans back.
func readBansAndTheirLifting(s *site) {
	limiter := s.overridden()
	s.at(later)
	s.bansOnly(limiter, addresses(0, 40))
	synctest.Wait()
	s.server.load(s.T, s.others["lifted bans"])
	s.at(later + 26*hour)
	s.bansOnly(limiter, addresses(20, 80))
}

func readPlans(s *site) {
	_, page := s.planned()
	s.at(later + minute)
	body := strings.NewReader(`{"limiter": "api", "rule": "quota", "key": ["Key-17"]}`)
	r := httptest.NewRequest(http.MethodPost, "/admin?api=lookup", body)
	r.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	page.ServeHTTP(w, r)
	require.Equal(s, http.StatusOK, w.Code, w.Body.String())

	type standing struct {
		Limit core.Limit `json:"limit_text"`
		Used  int
	}
	var report struct{ Standings []standing }
	require.NoError(s, json.Unmarshal(w.Body.Bytes(), &report))
	want := []standing{{plans["free"], 1}, {plans["paid"], 2}, {plans["pro"], 3}, {plans["team"], 4}}
	assert.ElementsMatch(s, want, report.Standings)
}

// attemptsLeft uses up the attempts that the browser has at an account. An unknown device has 5.
func (s *site) attemptsLeft(login *core.Limiter, user string) (count int) {
	for count < 100 && s.serve(login, s.attempt(user)).Status == 0 {
		count++
	}
	return count
}

func readDevice(s *site) {
	login := s.deviceLogin("address")
	assert.Equal(s, 7, s.attemptsLeft(login, "ann"))
	assert.Equal(s, 10, s.attemptsLeft(login, "bob"))
	assert.Equal(s, 5, s.attemptsLeft(login, "eve"))
}

func readAllDevices(s *site) {
	assert.Equal(s, 27, s.attemptsLeft(s.deviceLogin("address", "device"), "ann"))
}

func readLapsingCookie(s *site) {
	login := s.deviceLogin("address")
	s.at(180*24*hour - time.Second)
	assert.Equal(s, 10, s.attemptsLeft(login, "ann"))
	s.at(180 * 24 * hour)
	assert.Equal(s, 5, s.attemptsLeft(login, "bob"))
}

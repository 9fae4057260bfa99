package compat

import (
	"net/http/httptest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

func ownHistories() map[string]history {
	return map[string]history{
		"calendar week": spend(week, charge{0, 4}, charge{2 * hour, 3}),
		"billing month": spend(billing, charge{0, 4}, charge{2 * hour, 3}),
		"networks": func(s *site) {
			limiter := s.networks()
			for _, peer := range neighbours {
				require.Zero(s, s.serve(limiter, request(peer)))
			}
		},
		// The first and last are listed. The second and third spill into one cell, and the fourth into another.
		"many slots": spend(manySlots, charge{0, 100}, charge{time.Second, 900}, charge{1200 * time.Millisecond, 700},
			charge{3 * time.Second, 700}, charge{4 * time.Second, 5}),
		"overrides":               overrides(""),
		"overrides with a secret": overrides(secret),
		"bans":                    func(s *site) { firstBans(s) },
		"lifted bans":             liftBans,
		"plans":                   usePlans,
		"device":                  markDevice,
	}
}

func overrides(secret string) history {
	return func(s *site) {
		s.secret = secret
		limiter := s.overridden()
		for i, c := range changes() {
			s.at(later + time.Duration(i)*time.Second)
			ctx := core.WithOperator(s.Context(), c.by)
			if c.rule == "" {
				require.NoError(s, limiter.Ban(ctx, c.key, c.For, c.Reason))
			} else {
				require.NoError(s, limiter.Counter(c.rule, c.key).SetOverride(ctx, c.Override))
			}
		}
		// These leave a clearing, and an entry that will have run out.
		lifted := limiter.Counter("tenant", "lifted")
		require.NoError(s, lifted.SetOverride(s.Context(), core.Override{Ban: true}))
		require.NoError(s, lifted.ClearOverride(s.Context()))
		require.NoError(s, limiter.Ban(s.Context(), "192.0.2.0/24", time.Second, "brief"))
		s.at(later + minute)
		for _, entry := range s.list(limiter) {
			s.OverrideIDs = append(s.OverrideIDs, entry.ID)
		}
	}
}

func firstBans(s *site) *core.Limiter {
	limiter := s.overridden()
	s.at(later)
	for _, address := range addresses(0, 40) {
		require.NoError(s, limiter.Ban(s.Context(), address, 0, ""))
	}
	return limiter
}

// liftBans lifts ten bans so early that their parts have forgotten them when they are next written.
func liftBans(s *site) {
	limiter := firstBans(s)
	s.at(later + minute)
	for _, address := range addresses(0, 10) {
		require.NoError(s, limiter.Unban(s.Context(), address))
	}
	s.at(later + 25*hour)
	for _, address := range addresses(10, 20) {
		require.NoError(s, limiter.Unban(s.Context(), address))
	}
	for _, address := range addresses(40, 80) {
		require.NoError(s, limiter.Ban(s.Context(), address, 0, ""))
	}
}

func usePlans(s *site) {
	limiter, _ := s.planned()
	s.at(later)
	for i, plan := range []string{"free", "paid", "pro", "team"} {
		for range i + 1 {
			r := request(peerV4)
			r.Header.Set("X-Plan", plan)
			require.Zero(s, s.serve(limiter, r))
			synctest.Wait() // for the page to publish the plan
		}
	}
}

func markDevice(s *site) {
	w := httptest.NewRecorder()
	for _, user := range []string{"ann", "bob"} {
		require.NoError(s, knownDevices().Mark(w, s.attempt(user), user))
	}
	cookie := w.Result().Cookies()[0]
	s.Cookie = cookie.Name + "=" + cookie.Value
	login := s.deviceLogin()
	for range 3 {
		require.Zero(s, s.serve(login, s.attempt("ann")))
	}
}

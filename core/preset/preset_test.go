package preset_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/preset"
	"github.com/throttle/throttle/internal/testkit/plain"
	"github.com/throttle/throttle/stores/memstore"
)

const owner = "203.0.113.9"

var account = ident.Username(core.Field("name"))

type site struct{ http.Handler }

// newSite answers 204 to the right password, and 200 to anything else.
func newSite(config core.Config) site {
	return site{plain.Middleware(core.MustNew(config))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("password") == "right" {
			w.WriteHeader(http.StatusNoContent)
		}
	}))}
}

func (s site) post(client, form string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(form)), httptest.NewRecorder()
	r.RemoteAddr = net.JoinHostPort(client, "1234")
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	s.ServeHTTP(w, r)
	return w
}

// passed posts n times, with # in client and form replaced by a count.
func (s site) passed(n int, client, form string) (passed int) {
	for i := range n {
		count := strings.NewReplacer("#", strconv.Itoa(i))
		if s.post(count.Replace(client), count.Replace(form)).Code < 300 {
			passed++
		}
	}
	return passed
}

func withChallenge() preset.LoginOptions {
	return preset.LoginOptions{Challenge: challenge.MustNew(challenge.Options{
		Puzzle: func(context.Context) (challenge.Puzzle, error) { return challenge.Puzzle{Answer: "k7qx"}, nil },
	})}
}

func TestLoginLimitsAnAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(preset.Login(account, preset.LoginOptions{}))
		assert.Equal(t, 5, s.passed(20, owner, "name=demo&password=guess#"))
		assert.Equal(t, "300", s.post(owner, "name=+DEMO&password=right").Header().Get("Retry-After"))
		assert.Equal(t, 25, s.passed(100, owner, "name=user#"))
		assert.Equal(t, http.StatusBadRequest, s.post("203.0.113.10", "password=right").Code)
		time.Sleep(5 * time.Minute)
		assert.Equal(t, 5, s.passed(20, owner, "name=demo&password=right"), "successes count too")
	})
}

func TestLoginRefundsOnlyIfAsked(t *testing.T) {
	options := withChallenge()
	options.RefundIf = func(status int) bool { return status == http.StatusNoContent }
	s := newSite(preset.Login(account, options))
	assert.Equal(t, 100, s.passed(100, owner, "name=demo&password=right"))
	assert.Equal(t, 5, s.passed(20, owner, "name=demo&password=guess#"))
}

func TestStrangersCannotLockAnOwnerOutByDefault(t *testing.T) {
	s := newSite(preset.Login(account, preset.LoginOptions{}))
	assert.Equal(t, 200, s.passed(200, "198.51.100.#", "name=demo"))
	assert.Equal(t, 20, s.passed(200, "2001:db8:0:#::1", "name=demo"), "a /48 is not 65,536 guessers")
	assert.Equal(t, http.StatusNoContent, s.post(owner, "name=demo&password=right").Code)
	assert.Equal(t, http.StatusNoContent, s.post("2001:db8:1::1", "name=demo&password=right").Code)
}

func TestLockOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(preset.Login(account, preset.LoginOptions{LockOut: true}))
		assert.Equal(t, 10, s.passed(200, "198.51.100.#", "name=demo"))
		assert.Equal(t, "360", s.post(owner, "name=demo&password=right").Header().Get("Retry-After"))
		time.Sleep(6 * time.Minute)
		assert.Equal(t, 1, s.passed(5, owner, "name=demo&password=right"))
	})
}

func TestAnOwnerStepsUpPastStrangersGuesses(t *testing.T) {
	s := newSite(preset.Login(account, withChallenge()))
	assert.Equal(t, 10, s.passed(200, "198.51.100.#", "name=demo"))
	assert.Zero(t, s.passed(2000, "2001:db8:0:#::1", "name=demo"))

	var problem core.Problem
	require.NoError(t, json.Unmarshal(s.post(owner, "name=demo&password=right").Body.Bytes(), &problem))
	require.Equal(t, "challenge_required", problem.Code)
	w := s.post(owner, "name=demo&password=right&challenge_answer=k7qx&challenge_token="+problem.Challenge["token"])
	assert.Equal(t, http.StatusNoContent, w.Code)
}

func TestQuotaHeadersRevealNobodysAttemptsOnAnAccount(t *testing.T) {
	for name, config := range map[string]func() core.Config{
		"login":     func() core.Config { return preset.Login(account, preset.LoginOptions{}) },
		"lock-out":  func() core.Config { return preset.Login(account, preset.LoginOptions{LockOut: true}) },
		"challenge": func() core.Config { return preset.Login(account, withChallenge()) },
		"code":      func() core.Config { return preset.OneTimeCode(account) },
	} {
		synctest.Test(t, func(t *testing.T) {
			busy, idle := config(), config()
			busy.Headers, idle.Headers = core.HeadersBoth, core.HeadersBoth
			sites := map[string]site{"name=demo": newSite(busy), "name=other": newSite(idle)}
			// The first shares the asker's address, and the second its /48.
			for _, client := range []string{"2001:db8::2", "2001:db8:0:100::1", "198.51.100.25"} {
				for form, s := range sites {
					require.Equal(t, http.StatusOK, s.post(client, form).Code)
				}
				time.Sleep(time.Minute)
			}
			seen := sites["name=demo"].post("2001:db8::1", "name=demo").Header()
			assert.NotEmpty(t, seen.Get("X-RateLimit-Remaining"), name)
			assert.Equal(t, sites["name=other"].post("2001:db8::1", "name=demo").Header(), seen, name)
		})
	}
}

// lastTenDigits stands in for package phone, which would put its numbering plans in applications' go.sum.
func lastTenDigits(number string) (string, error) {
	digits := strings.NewReplacer("-", "", " ", "", "(", "", ")", "").Replace(number)
	return digits[len(digits)-10:], nil
}

func TestOneTimeCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(preset.OneTimeCode(core.Identity(core.Field("phone"), lastTenDigits)))
		eachMinute := func(client string) (passed int) {
			for i := range 30 {
				time.Sleep(time.Minute)
				passed += s.passed(3, strings.ReplaceAll(client, "#", strconv.Itoa(i)), "phone=202-555-0100")
			}
			return passed
		}
		assert.Equal(t, 5, eachMinute("2001:db8:0:#::1"), "one /56 can't use up a number's day")
		assert.Equal(t, http.StatusOK, s.post(owner, "phone=(202)+555+0100").Code)
		cooling := s.post("203.0.113.10", "phone=%2B12025550100")
		assert.Equal(t, "60", cooling.Header().Get("Retry-After"))
		assert.Empty(t, cooling.Header().Get("X-RateLimit-Reset"))
		assert.Equal(t, 4, eachMinute("198.51.100.#"), "ten a day")

		time.Sleep(24 * time.Hour)
		passed := 0
		for i := range 100 {
			passed += s.passed(1, owner, fmt.Sprintf("phone=202-555-01%02d", i))
		}
		assert.Equal(t, 20, passed)
	})
}

func TestPresetsOnOneStoreKeepApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New(memstore.Options{})
		for want, config := range map[int]core.Config{
			100: preset.API(), 10: preset.Upload(), 5: preset.Login(account, preset.LoginOptions{}), 1: preset.OneTimeCode(account),
		} {
			config.Store = store
			assert.Equal(t, want, newSite(config).passed(150, owner, "name=demo"), config.Name)
		}
	})
}

func TestAKeyThatCountsEachSpellingApartIsAnError(t *testing.T) {
	for _, key := range []core.Key{core.Field("name"), core.IP(), {}} {
		for _, config := range []core.Config{preset.Login(key, preset.LoginOptions{}), preset.OneTimeCode(key)} {
			_, err := core.New(config)
			assert.ErrorContains(t, err, "ident.Username")
		}
	}
	_, err := core.New(preset.OneTimeCode(ident.Username(core.Field("a..b"))))
	assert.ErrorContains(t, err, `"a..b"`, "a key's own error is kept")
}

func TestRuleEditsOneConfigAlone(t *testing.T) {
	config := preset.API()
	preset.Rule(&config, "api").Limit = core.SlidingWindow(3, time.Minute)
	assert.Equal(t, 3, newSite(config).passed(10, owner, ""))
	assert.Equal(t, 10, newSite(preset.API()).passed(10, owner, ""))
	assert.Panics(t, func() { preset.Rule(&config, "account") })
}

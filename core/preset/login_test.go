package preset_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/device"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/preset"
	"github.com/throttle/throttle/internal/testkit/plain"
)

// newDeviceSite answers 200 to every password, and marks a device after a right one.
func newDeviceSite(t *testing.T, options preset.LoginOptions) site {
	options.Devices = device.MustNew(device.Options{Secrets: []string{"0123456789abcdef"}, Normalize: ident.NormalizeUsername})
	limiter := core.MustNew(preset.Login(account, options))
	return site{plain.Middleware(limiter)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("password") == "right" {
			assert.NoError(t, preset.LoginSucceeded(w, r, limiter, options.Devices, r.FormValue("name")))
		}
	}))}
}

// inBrowser returns s as seen through a browser, which keeps its cookie.
func (s site) inBrowser() site {
	var cookie *http.Cookie
	return site{http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if cookie != nil {
			r.AddCookie(cookie)
		}
		s.ServeHTTP(w, r)
		if set, err := http.ParseSetCookie(w.Header().Get("Set-Cookie")); err == nil {
			cookie = set
		}
	})}
}

func TestABotnetGetsTwentyGuessesWhileTheOwnerLogsIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newDeviceSite(t, preset.LoginOptions{})
		laptop, attacker := s.inBrowser(), s.inBrowser()
		guesses := 0
		for i := range 10_000 {
			bot := fmt.Sprintf("198.18.%d.%d", i/256, i%256)
			if i%100 == 0 {
				require.Equal(t, http.StatusOK, laptop.post(owner, "name=admin&password=right").Code, "at guess %d", i)
				require.Equal(t, http.StatusOK, attacker.post(bot, "name=ádmin&password=right").Code)
			}
			guesses += attacker.passed(1, bot, "name=admin&password=guess")
			time.Sleep(time.Hour / 10_000)
		}
		assert.Equal(t, 19, guesses, "ten at once, and one each six minutes before the hour is over")
	})
}

func TestOnlyUnknownDevicesAreChallenged(t *testing.T) {
	s := newDeviceSite(t, withChallenge())
	laptop, phone := s.inBrowser(), s.inBrowser()
	require.Equal(t, http.StatusOK, laptop.post(owner, "name=demo&password=right").Code)
	require.Equal(t, 10, s.passed(20, "198.51.100.#", "name=demo"))
	assert.Equal(t, http.StatusOK, laptop.post(owner, "name=demo&password=right").Code)

	var problem core.Problem
	require.NoError(t, json.Unmarshal(phone.post(owner, "name=demo&password=right").Body.Bytes(), &problem))
	assert.Equal(t, http.StatusOK, phone.post(owner, "name=demo&password=right&challenge_answer=k7qx&challenge_token="+problem.Challenge["token"]).Code)
	assert.Equal(t, http.StatusOK, phone.post(owner, "name=demo&password=right").Code, "it is known now")
	assert.Equal(t, http.StatusBadRequest, phone.post(owner, "password=right").Code)
}

func TestLoginSucceededNamesTheSettingThatItNeeds(t *testing.T) {
	limiter := core.MustNew(preset.Login(account, preset.LoginOptions{}))
	err := preset.LoginSucceeded(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil), limiter, nil, "demo")
	assert.ErrorContains(t, err, "AttachDecision")
}

func TestResettingAnAddressLetsItsOwnerIn(t *testing.T) {
	limiter := core.MustNew(preset.Login(account, preset.LoginOptions{}))
	s := site{plain.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))}
	for _, client := range []string{owner, "2001:db8::1"} {
		require.Equal(t, 5, s.passed(6, client, "name=admin"))
		require.NoError(t, limiter.Counter("account-address", " Admin ", client).Reset(t.Context()))
		assert.Equal(t, 1, s.passed(1, client, "name=admin"))
	}
}

func TestCodesFromOneIPv6Site(t *testing.T) {
	assert.Equal(t, 80, newSite(preset.OneTimeCode(account)).passed(100, "2001:db8:0:#00::1", "name=user#"))
}

func TestOneTimeCodeTakesOneOptions(t *testing.T) {
	_, err := core.New(preset.OneTimeCode(account, preset.OneTimeCodeOptions{}))
	assert.NoError(t, err)
	_, err = core.New(preset.OneTimeCode(account, preset.OneTimeCodeOptions{}, preset.OneTimeCodeOptions{}))
	assert.ErrorContains(t, err, "give it one")
}

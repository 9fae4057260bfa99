package phone_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/ident/phone"
)

func TestANumberIsOneKeyHoweverItIsTyped(t *testing.T) {
	// Each row is one number in all its spellings, and no two rows are the same number.
	numbers := map[string][][]string{
		"CN": {
			{"+8613800138000", "08613800138000", "8613800138000", "008613800138000", "138-0013-8000"},
			{"+1 202 555 0100", "0012025550100"}, // a foreign number keeps its country
		},
		"DE": {
			{"4915123456789", "+4915123456789", "+49151234567890"}, // without its plus, or with digits added
			{"+52 1 55 5555 0142", "+52 55 5555 0142"},             // Mexico's old 1
			{"+54 9 11 5555 0142", "+54 11 5555 0142"},             // Argentina's 9
			{"+55 31 98555 0142", "+55 31 8555 0142"},              // Brazil's 9,
			{"+55 31 93555 0142"},                                  // which folds only before 6 to 9
			{"+55 31 3555 0142"},
			{"+15555550123", "+1 (555) 555-0123"}, // in no plan
		},
		"IN": {{"९८७६५०१२३४", "+919876501234"}},
	}
	for region, rows := range numbers {
		limiter := core.MustNew(core.Config{Rules: []core.Rule{
			{Key: phone.Number(core.Field("phone"), region), Limit: core.SlidingWindow(1, time.Hour)},
		}})
		post := func(number string) *httptest.ResponseRecorder {
			r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("phone="+url.QueryEscape(number)))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			w := httptest.NewRecorder()
			limiter.Admit(w, core.NewRequest(r, nil, nil))
			return w
		}
		for _, spellings := range rows {
			assert.Equal(t, http.StatusOK, post(spellings[0]).Code, spellings[0])
			for _, spelling := range spellings[1:] {
				assert.Equal(t, http.StatusTooManyRequests, post(spelling).Code, spelling)
			}
		}
		noNumber := post("abc")
		assert.Equal(t, http.StatusBadRequest, noNumber.Code)
		assert.Equal(t, "application/problem+json", noNumber.Header().Get("Content-Type"))
	}
}

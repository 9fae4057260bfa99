// Package site is the login example's handler.
package site

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/ident/phone"
	"github.com/throttle/throttle/core/preset"
	"github.com/throttle/throttle/stores"
)

const region = "US"

// Options is what the site needs.
type Options struct {
	// Store is nil to keep everything in memory.
	Store stores.Store
	// Puzzle is usually [Captcha].
	Puzzle func(context.Context) (challenge.Puzzle, error)
	// DeviceSecret signs the cookies of known devices.
	DeviceSecret string
	// Send delivers a message to an account, or to a number in E.164 form.
	Send func(to, text string)
}

// New returns the site.
func New(options Options) http.Handler {
	mux := http.NewServeMux()
	mountLogins(mux, options)
	mountCodes(mux, options)
	// The page that shows a refusal reads the form, so even a refused client's must be small.
	const largestForm = 16 << 10
	// Outside the limiters, so that another site's page can't use up its visitors' attempts.
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, largestForm))
}

func mountCodes(mux *http.ServeMux, options Options) {
	const day = 24 * time.Hour
	field := core.Field("phone")
	codes := preset.OneTimeCode(phone.NumberIn(field, region, "US", "CA", "GB"), preset.OneTimeCodeOptions{Total: core.SlidingWindow(1000, day)})
	codes.Store = options.Store
	// Neither one range of numbers nor one country can use up the total.
	codes.Rules = append(codes.Rules,
		core.Rule{Name: "prefix", Key: phone.Prefix(field, region, 7), Limit: core.SlidingWindow(30, day), HideQuota: true},
		core.Rule{Name: "country", Key: phone.Country(field, region), Limit: core.SlidingWindow(600, day), HideQuota: true})
	// One limiter for the action, however many routes lead to it.
	limit := chithrottle.Middleware(core.MustNew(codes))
	mux.Handle("POST /v1/send-code", limit(codeHandler(phoneInForm, options.Send)))
	mux.Handle("POST /v2/verification/send", limit(codeHandler(phoneInJSON, options.Send)))
}

func codeHandler(readPhone func(*http.Request) string, send func(to, text string)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		number, err := phone.Normalize(readPhone(r), region)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		send(number, "a code")
		w.WriteHeader(http.StatusAccepted)
		fmt.Fprintln(w, "accepted for", number)
	})
}

func phoneInForm(r *http.Request) string { return r.FormValue("phone") }

func phoneInJSON(r *http.Request) string {
	var body struct {
		Phone string `json:"phone"`
	}
	_ = json.NewDecoder(r.Body).Decode(&body) // an unreadable body has no number
	return body.Phone
}

// Package site is the login example's handler.
package site

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/ident/phone"
	"github.com/throttle/throttle/core/preset"
	"github.com/throttle/throttle/stores"
)

const region = "US"

// New returns the site. A nil store keeps everything in memory, puzzle is
// usually [Captcha], and sendCode gets a number in E.164 form.
func New(store stores.Store, puzzle func(context.Context) (challenge.Puzzle, error), sendCode func(number string)) http.Handler {
	login := preset.Login(ident.Username(core.Field("username")), preset.LoginOptions{
		Challenge: challenge.MustNew(challenge.Options{Puzzle: puzzle, Store: store}),
		RefundIf:  func(status int) bool { return status == http.StatusOK }, // signIn answers a wrong password with 403
	})
	login.Store, login.WriteProblem = store, showProblem
	// Lower than the preset's, so that one browser meets the captcha.
	preset.Rule(&login, "account").Limit = core.TokenBucket(10, time.Hour, 3)

	codes := preset.OneTimeCode(phone.Number(core.Field("phone"), region))
	codes.Store = store
	// One limiter for the action, however many routes lead to it.
	limitCodes := chithrottle.Middleware(core.MustNew(codes))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { page{}.show(w, http.StatusOK) })
	mux.Handle("GET /login", http.RedirectHandler("/", http.StatusSeeOther))
	mux.Handle("POST /login", chithrottle.Middleware(core.MustNew(login))(http.HandlerFunc(signIn)))
	mux.Handle("POST /v1/send-code", limitCodes(codeHandler(phoneInForm, sendCode)))
	mux.Handle("POST /v2/verification/send", limitCodes(codeHandler(phoneInJSON, sendCode)))
	// Outside the limiters, so that another site's page can't use up its visitors' attempts.
	return http.NewCrossOriginProtection().Handler(mux)
}

func signIn(w http.ResponseWriter, r *http.Request) {
	name, err := ident.NormalizeUsername(r.FormValue("username"))
	// A real site looks the account up and uses a slow hash, such as Argon2id.
	got, want := sha256.Sum256([]byte(r.PostFormValue("password"))), sha256.Sum256([]byte("demo-password"))
	if subtle.ConstantTimeCompare(got[:], want[:]) == 0 || err != nil || name != "demo" {
		page{Username: r.FormValue("username"), Message: "The user name or password is wrong."}.show(w, http.StatusForbidden)
		return
	}
	page{Username: name, SignedIn: true}.show(w, http.StatusOK)
}

func codeHandler(readPhone func(*http.Request) string, send func(number string)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		number, err := phone.Normalize(readPhone(r), region)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		send(number)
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

package site

import (
	"log"
	"net/http"
	"time"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/device"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/preset"
)

type logins struct {
	account *account
	devices *device.Devices
	limiter *core.Limiter
	send    func(to, text string)
}

func mountLogins(mux *http.ServeMux, options Options) {
	l := &logins{account: newAccount(), send: options.Send}
	l.devices = device.MustNew(device.Options{
		Secrets: []string{options.DeviceSecret}, Normalize: ident.NormalizeUsername, Stamp: l.account.stampOf,
		Insecure: true, // this example has no HTTPS
	})
	username := ident.Username(core.Field("username"))
	login := preset.Login(username, preset.LoginOptions{
		Devices:   l.devices,
		Challenge: challenge.MustNew(challenge.Options{Puzzle: options.Puzzle, Store: options.Store}),
	})
	login.Store, login.WriteProblem = options.Store, l.showLoginProblem
	// Lower than the preset's, so that one browser meets the captcha.
	preset.Rule(&login, "account").Limit = core.TokenBucket(10, time.Hour, 3)
	l.limiter = core.MustNew(login)

	// The link's token can't be guessed, so only the sending needs a limit.
	links := preset.OneTimeCode(username)
	links.Name, links.Store, links.WriteProblem = "reset-link", options.Store, showProblem

	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { page{}.show(w, http.StatusOK) })
	mux.Handle("GET /login", http.RedirectHandler("/", http.StatusSeeOther))
	mux.Handle("POST /login", chithrottle.Middleware(l.limiter)(http.HandlerFunc(l.signIn)))
	mux.Handle("POST /forgot", chithrottle.Middleware(core.MustNew(links))(http.HandlerFunc(l.sendLink)))
	mux.HandleFunc("GET /reset", func(w http.ResponseWriter, r *http.Request) {
		page{ResetToken: r.FormValue("token")}.show(w, http.StatusOK)
	})
	mux.HandleFunc("POST /reset", l.reset)
}

func (l *logins) signIn(w http.ResponseWriter, r *http.Request) {
	name, err := ident.NormalizeUsername(r.FormValue("username"))
	if !l.account.verify(name, r.PostFormValue("password")) || err != nil {
		page{Username: r.FormValue("username"), Message: "The user name or password is wrong."}.show(w, http.StatusForbidden)
		return
	}
	if err := preset.LoginSucceeded(w, r, l.limiter, l.devices, name); err != nil {
		log.Print(err)
	}
	page{Username: name, SignedIn: true}.show(w, http.StatusOK)
}

func (l *logins) sendLink(w http.ResponseWriter, r *http.Request) {
	if name, _ := ident.NormalizeUsername(r.FormValue("username")); name == accountName {
		l.send(name, "the link /reset?token="+l.account.beginReset())
	}
	page{Username: r.FormValue("username"), Message: "If that account exists, a link to reset its password is in the server's log."}.show(w, http.StatusOK)
}

func (l *logins) reset(w http.ResponseWriter, r *http.Request) {
	token, password := r.PostFormValue("token"), r.PostFormValue("password")
	if password == "" {
		page{ResetToken: token, Message: "The new password is empty."}.show(w, http.StatusBadRequest)
		return
	}
	if !l.account.finishReset(token, password) {
		page{Message: "That link is wrong, used or too old."}.show(w, http.StatusForbidden)
		return
	}
	// The new stamp has revoked every cookie. This device gets in even during an attack.
	if err := l.devices.Mark(w, r, accountName); err != nil {
		log.Print(err)
	}
	page{Username: accountName, Message: "The password is changed. Sign in with the new one."}.show(w, http.StatusOK)
}

package site

import (
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/core"
)

// showProblem gives a limiter's answers as the login page.
func showProblem(w http.ResponseWriter, request core.Request, problem *core.Problem) {
	if problem.Status != http.StatusTooManyRequests {
		page{Message: problem.Detail}.show(w, problem.Status) // the body may be huge, so it stays unparsed
		return
	}
	r := request.HTTP()
	p := page{Username: r.FormValue("username"), Token: problem.Challenge["token"], Image: template.URL(problem.Challenge["image"])}
	switch {
	case p.Token == "":
		p.Message = "Too many attempts. Try again in " + inWords(problem.RetryAfter) + "."
	case r.FormValue("challenge_token") != "":
		p.Message = "Those digits were wrong, used or too late. Here are new ones."
	default:
		p.Message = "This account has had several failed attempts. Enter your password again, and the digits in the picture."
	}
	p.show(w, problem.Status)
}

// showLoginProblem leaves the account's wait out if other rules refuse too, since
// the captcha gets a person past that rule as soon as the others have room.
func (l *logins) showLoginProblem(w http.ResponseWriter, request core.Request, problem *core.Problem) {
	if rules := problem.ViolatedPolicies; len(rules) > 1 && slices.Contains(rules, "account") {
		problem.RetryAfter = l.waitForCaptcha(request, problem)
	}
	showProblem(w, request, problem)
}

func (l *logins) waitForCaptcha(request core.Request, problem *core.Problem) (wait time.Duration) {
	r := request.HTTP()
	for _, rule := range problem.ViolatedPolicies {
		if rule == "account" {
			continue
		}
		key := []string{request.ClientIP().String()}
		if strings.HasPrefix(rule, "account-address") {
			key = slices.Insert(key, 0, r.FormValue("username"))
		}
		quota, err := l.limiter.Counter(rule, key...).Peek(r.Context())
		if err != nil {
			return problem.RetryAfter
		}
		wait = max(wait, quota.RetryAfter)
	}
	return wait
}

// inWords rounds up to a second, as in "4 minutes 30 seconds".
func inWords(wait time.Duration) string {
	seconds := max(int((wait+time.Second-1)/time.Second), 1)
	var words []string
	for i, n := range []int{seconds / 3600, seconds / 60 % 60, seconds % 60} {
		switch unit := []string{"hour", "minute", "second"}[i]; {
		case n == 1:
			words = append(words, "1 "+unit)
		case n > 1:
			words = append(words, fmt.Sprintf("%d %ss", n, unit))
		}
	}
	return strings.Join(words, " ")
}

package site

import (
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"net/http"

	"github.com/throttle/throttle/core"
)

//go:embed page.html
var pageHTML string

var pageTemplate = template.Must(template.New("page").Parse(pageHTML))

type page struct {
	Username, Message string
	SignedIn          bool
	Token             string
	Image             template.URL
}

func (p page) show(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'")
	w.WriteHeader(status)
	_ = pageTemplate.Execute(w, p) // it fails only if the client has gone
}

// showProblem gives the limiter's answers as the login page.
func showProblem(w http.ResponseWriter, request core.Request, problem *core.Problem) {
	if problem.Status != http.StatusTooManyRequests {
		page{Message: problem.Detail}.show(w, problem.Status) // the body may be huge, so it stays unparsed
		return
	}
	r := request.HTTP()
	p := page{Username: r.FormValue("username"), Token: problem.Challenge["token"], Image: template.URL(problem.Challenge["image"])}
	switch {
	case p.Token == "":
		p.Message = "Too many attempts. Try again in a minute."
		if minutes := math.Ceil(problem.RetryAfter.Minutes()); minutes > 1 {
			p.Message = fmt.Sprintf("Too many attempts. Try again in %.0f minutes.", minutes)
		}
	case r.FormValue("challenge_token") != "":
		p.Message = "Those digits were wrong or came too late. Here are new ones."
	default:
		p.Message = "This account has had several failed attempts. Enter your password again, and the digits in the picture."
	}
	p.show(w, problem.Status)
}

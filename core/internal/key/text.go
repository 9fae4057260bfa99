package key

import (
	"fmt"
	"net/http"

	"github.com/throttle/throttle/core/internal/field"
)

func badRequest(format string, args ...any) error {
	return &field.Error{Status: http.StatusBadRequest, Detail: fmt.Sprintf(format, args...)}
}

// Text returns the text that req has for the part, in its one spelling, or "".
func (p *Part) Text(req Request) (string, error) { return p.text(&req, nil) }

// text refuses a name whose values differ, since the handler may read any of them.
//
// Most handlers read the first. If that is empty they serve a guest, who must not
// get a fresh quota from a second value that nothing checks. An account has no such
// guests, and a field's values have no order.
func (p *Part) text(req *Request, last *lastSpelled) (string, error) {
	first, repeats, err := p.values(req)
	if err != nil {
		return "", err
	}
	if len(repeats) >= field.MaxRepeats {
		return "", badRequest("The %s is repeated too many times. Send it once.", p.place())
	}
	text, err := p.spell(first, last)
	if err != nil {
		return "", err
	}
	for _, repeat := range repeats {
		other, err := p.spell(repeat, nil)
		switch {
		case err != nil:
			return "", err
		case text == "" && (p.IsIdentity() || p.Kind == Field):
			text = other
		case other != "" && other != text:
			return "", badRequest("The %s is given more than once, with different values. Send it once.", p.place())
		}
	}
	return text, nil
}

// Sent returns the texts that req has for the part, tidied but not yet canonical,
// and without those that are empty.
func (p *Part) Sent(req Request) ([]string, error) {
	first, repeats, err := p.values(&req)
	var texts []string
	for _, text := range append([]string{first}, repeats...) {
		text = p.tidy(text)
		if text != "" {
			texts = append(texts, text)
		}
	}
	return texts, err
}

// IsLeftOutOf reports whether req only views a page, and has no text for the part.
func (p *Part) IsLeftOutOf(req Request) bool {
	if !onlyLooks(req.http) {
		return false
	}
	texts, err := p.Sent(req)
	return len(texts) == 0 && err == nil
}

// values returns the part's text as it was sent, and any further values of its name.
func (p *Part) values(req *Request) (first string, repeats []string, err error) {
	if p.If != nil {
		applies, err := p.If(*req)
		if err != nil {
			return "", nil, err
		}
		if !applies {
			return "", nil, ErrSkipped
		}
	}
	var all []string
	switch r := req.http; p.Kind {
	case Header:
		if p.Name == "Host" { // net/http moves it out of the header
			return r.Host, nil, nil
		}
		all = r.Header[p.Name]
	case Query:
		all = r.URL.Query()[p.Name]
	case Cookie:
		for _, cookie := range r.CookiesNamed(p.Name) {
			all = append(all, cookie.Value)
		}
	case Field:
		all, err = field.Values(r, p.Name, req.MaxBodyBytes())
	case BasicAuth:
		all, err = basicUsers(r)
	case Param:
		first, err = req.Param(p.Name)
	case Route:
		first, err = req.countedRoute()
	case Value:
		first, err = ValueText(req.Value(p.contextKey))
	case Func, Device:
		first, err = (*p.read)(*req)
	}
	if len(all) > 0 {
		return all[0], all[1:], err
	}
	return first, nil, err
}

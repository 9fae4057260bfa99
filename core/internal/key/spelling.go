package key

import (
	"net/url"
	"slices"
	"strings"

	"github.com/throttle/throttle/core/internal/field"
)

// A Spelling gives each name of an account its one form. Keys that share one are
// known to spell alike, which two functions can't tell.
type Spelling struct{ canonical func(string) (string, error) }

// NewSpelling returns the spelling that canonical makes. Its errors are shown to clients.
func NewSpelling(canonical func(string) (string, error)) *Spelling { return &Spelling{canonical} }

// lastSpelled is the name that was last made canonical for a request. A preset has
// several rules on one account, and spelling is most of their work.
type lastSpelled struct {
	spellings       []*Spelling
	tidy, canonical string
}

// spell returns the one form of all the texts that mean the same. Last may be nil.
func (p *Part) spell(text string, last *lastSpelled) (string, error) {
	for _, names := range p.names {
		text = names.respell(text)
	}
	tidy := p.tidy(text)
	switch {
	case tidy == "":
		return "", nil
	case !p.IsIdentity():
		return p.fold(tidy), nil
	case last != nil && last.tidy == tidy && slices.Equal(last.spellings, p.spellings):
		return last.canonical, nil
	}
	canonical := tidy
	for _, spelling := range p.spellings {
		var err error
		canonical, err = spelling.canonical(canonical)
		if err != nil {
			return "", badRequest("%v", err)
		}
	}
	if last != nil {
		*last = lastSpelled{p.spellings, tidy, canonical}
	}
	return canonical, nil
}

// tidy removes the differences in spelling that the text's source allows.
func (p *Part) tidy(text string) string {
	switch p.Kind {
	case Header:
		return tidyHeader(p.Name, text)
	case Cookie:
		return tidyCookie(text)
	case Query, Param, Field, BasicAuth:
		return strings.TrimSpace(text)
	}
	return text
}

// fold allows for handlers that parse the text as an integer or a UUID, which have many spellings.
func (p *Part) fold(text string) string {
	switch p.Kind {
	case Query, Cookie, Param, Field:
		return field.FoldInteger(foldUUID(text))
	case Header:
		return foldUUID(text)
	}
	return text
}

// foldUUID gives one spelling to a UUID in any letter case, in braces or as a URN.
// Without hyphens it only loses its case, since such text is often no UUID.
func foldUUID(text string) string {
	const urn, hyphenated, bare = "urn:uuid:", 36, 32
	id := text
	if len(id) == len(urn)+hyphenated && strings.EqualFold(id[:len(urn)], urn) {
		id = id[len(urn):]
	} else if len(id) == hyphenated+2 { // github.com/google/uuid takes any two characters for the braces
		id = id[1 : len(id)-1]
	}
	if len(id) != hyphenated && len(id) != bare {
		return text
	}
	for i, c := range []byte(id) {
		if len(id) == hyphenated && (i == 8 || i == 13 || i == 18 || i == 23) {
			if c != '-' {
				return text
			}
		} else if strings.IndexByte("0123456789abcdefABCDEF", c) < 0 {
			return text
		}
	}
	return strings.ToLower(id)
}

func tidyHeader(name, text string) string {
	switch name {
	case "Authorization", "Proxy-Authorization":
		return tidyCredentials(text)
	case "Host":
		return tidyHost(text)
	}
	return strings.TrimSpace(text)
}

// tidyCredentials folds what HTTP lets vary: the scheme's case and the spaces after it.
func tidyCredentials(text string) string {
	text = strings.TrimSpace(text)
	end := strings.IndexAny(text, " \t")
	if end < 0 {
		return text
	}
	scheme, credentials := text[:end], strings.TrimSpace(text[end:])
	if strings.EqualFold(scheme, "Bearer") { // many handlers take the token with or without it
		return credentials
	}
	return strings.ToLower(scheme) + " " + credentials
}

func tidyHost(text string) string {
	host := url.URL{Host: strings.ToLower(strings.TrimSpace(text))}
	return strings.TrimSuffix(host.Hostname(), ".")
}

// tidyCookie unescapes, as Gin's c.Cookie does before the handler sees the value.
func tidyCookie(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		text = plain
	}
	return strings.TrimSpace(text)
}

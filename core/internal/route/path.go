package route

import (
	"net/http"
	"regexp"
	"strings"
)

// A comparison says how a pattern meets a reading of a path.
type comparison struct {
	method string
	// exact is for exclusions. Otherwise letter case and a final slash are ignored.
	exact bool
	// picked is the route that the router has picked, or nil.
	picked *Route
}

// ignoresExtension is false where an extension names a file, as in GET /login.css.
func (c comparison) ignoresExtension() bool {
	return !c.exact && !strings.EqualFold(c.method, http.MethodGet) && !strings.EqualFold(c.method, http.MethodHead)
}

// cutSegment returns the first segment of a path that isn't empty, and the path after it.
func cutSegment(path string) (segment, rest string) {
	end := strings.IndexByte(path[1:], '/')
	if end < 0 {
		return path[1:], ""
	}
	return path[1 : 1+end], path[1+end:]
}

// meets reports whether the pattern names a reading. If values isn't nil, it gets one for each of p.names.
func (p *Pattern) meets(reading string, c comparison, values *[]string) bool {
	rest, hasFinalSlash := strings.CutSuffix(reading, "/")
	if !p.coversMethod(c.method) || c.exact && !p.catchAll && hasFinalSlash != p.hasFinalSlash() {
		return false
	}
	if p.standsForFixedText(rest, c.picked) {
		return false
	}
	for _, s := range p.segments {
		if rest == "" {
			return false
		}
		var text string
		text, rest = cutSegment(rest)
		if rest == "" && c.ignoresExtension() {
			text = s.withoutExtension(text)
		}
		if !s.takes(text, c.exact, values) {
			return false
		}
	}
	if p.catchAll && values != nil {
		*values = append(*values, strings.TrimPrefix(rest, "/"))
	}
	return p.catchAll || rest == ""
}

// standsForFixedText reports whether path lies under the route that the router has picked,
// and p has a parameter where that has text. So "/{owner}/{repo}" leaves "/static/*" alone.
func (p *Pattern) standsForFixedText(path string, picked *Route) (stands bool) {
	if picked == nil {
		return false
	}
	for i, s := range picked.segments {
		if path == "" {
			return false
		}
		var text string
		text, path = cutSegment(path)
		if !s.takes(text, true, nil) {
			return false
		}
		stands = stands || s.isText() && i < len(p.segments) && !p.segments[i].isText()
	}
	return stands && (picked.catchAll || path == "")
}

func (s segment) isText() bool { return len(s) == 1 }

// takes reports whether text fits the segment, and appends its parameters unless values is nil.
func (s segment) takes(text string, exact bool, values *[]string) bool {
	equal := strings.EqualFold
	if exact {
		equal = func(a, b string) bool { return a == b }
	}
	if s.isText() {
		return equal(text, s[0]) || strings.Contains(s[0], "%") && equal(text, decode(s[0], true))
	}
	first, last := s[0], s[len(s)-1]
	if len(text) < len(first)+len(last) || !equal(text[:len(first)], first) || !equal(text[len(text)-len(last):], last) {
		return false
	}
	text = text[len(first) : len(text)-len(last)]
	for _, between := range s[1 : len(s)-1] {
		end := indexOf(text, between, exact)
		if end < 1 {
			return false
		}
		if values != nil {
			*values = append(*values, text[:end])
		}
		text = text[end+len(between):]
	}
	if values != nil {
		*values = append(*values, text)
	}
	return text != ""
}

// indexOf ignores the case of letters unless exact is set, or that would move their places.
func indexOf(text, sought string, exact bool) int {
	if lower := strings.ToLower(sought); !exact && lower != strings.ToUpper(sought) && len(lower) == len(sought) {
		if lowerText := strings.ToLower(text); len(lowerText) == len(text) {
			return strings.Index(lowerText, lower)
		}
	}
	return strings.Index(text, sought)
}

// A dot in a parameter is often part of a name or an e-mail address. So it begins an
// extension only after an integer or a UUID, or before a format that services know.
var (
	idAndExtension = regexp.MustCompile(`(?is)^([-+]?\d+|[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12})\.[a-z][^@]*$`)
	formats        = regexp.MustCompile(`(?i)(\.(json|xml|html?|txt|csv|ya?ml|js))+$`)
)

// withoutExtension returns the last segment of a path as a service that drops its extension would read it.
func (s segment) withoutExtension(text string) string {
	const longestWithExtension = 2 * longestPattern
	last := s[len(s)-1]
	switch {
	case len(text) > longestWithExtension && last == "", !strings.Contains(text, "."):
		return text
	case last == "":
		if match := idAndExtension.FindStringSubmatch(text); match != nil {
			return match[1]
		}
		if stem := formats.ReplaceAllString(text, ""); len(s) == 2 && stem != "" {
			return stem
		}
		return text
	}
	for stem := range stems(text, longestWithExtension) {
		if s.takes(stem, false, nil) {
			return stem
		}
	}
	return text
}

// stems yields text up to each of its dots, as long as that has no more than most bytes.
func stems(text string, most int) func(yield func(string) bool) {
	return func(yield func(string) bool) {
		for end := 1; end < len(text) && end <= most; end++ {
			if text[end] == '.' && !yield(text[:end]) {
				return
			}
		}
	}
}

// isNarrowerThan orders patterns as routers do: from the left, text comes before a
// parameter, and that before a catch-all.
func (p *Pattern) isNarrowerThan(other *Pattern) bool {
	for i := range min(len(p.segments), len(other.segments)) {
		if mine, theirs := p.segments[i].width(), other.segments[i].width(); mine != theirs {
			return mine < theirs
		}
	}
	if len(p.segments) != len(other.segments) {
		return len(p.segments) > len(other.segments)
	}
	return !p.catchAll && other.catchAll
}

// width is 0 for text, 1 for text and parameters, and 2 for a bare parameter.
func (s segment) width() int {
	switch {
	case s.isText():
		return 0
	case len(s) > 2 || s[0] != "" || s[1] != "":
		return 1
	}
	return 2
}

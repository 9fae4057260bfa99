package route

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
	"unicode"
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

// matchesPath reports whether the pattern names a reading. If values isn't nil, it gets one for each of p.names.
func (p *Pattern) matchesPath(reading string, c comparison, values *[]string) bool {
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

// leavesOut reports whether a reading is exactly what the exclusion says.
func (p *Pattern) leavesOut(reading string, c comparison) bool {
	c.exact = true
	if p.compiled == nil {
		return p.matchesPath(reading, c, nil)
	}
	var values []string
	if !p.matchesPath(reading, c, &values) {
		return false
	}
	for i, expression := range p.compiled {
		if !expression.MatchString(values[i]) {
			return false
		}
	}
	return true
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
	start, end := len(first), len(text)-len(last)
	if end < start || !equal(text[:start], first) || !equal(text[end:], last) {
		return false
	}
	text = text[start:end]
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
	lowerSought := strings.ToLower(sought)
	hasLetters := lowerSought != strings.ToUpper(sought)
	if exact || !hasLetters || len(lowerSought) != len(sought) {
		return strings.Index(text, sought)
	}
	if lowerText := strings.ToLower(text); len(lowerText) == len(text) {
		return strings.Index(lowerText, lowerSought)
	}
	return strings.Index(text, sought)
}

// A dot in a parameter is often part of a name or an e-mail address. So it begins an
// extension only after an integer or a UUID, or before a format that services know.
var (
	integerOrUUID = regexp.MustCompile(`(?i)^([-+]?\d+|[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12})$`)
	formats       = regexp.MustCompile(`(?i)(\.(json|xml|html?|txt|csv|ya?ml|js))+$`)
)

// isExtension is false for the rest of a version, an IP address or an e-mail address.
func isExtension(text string) bool {
	return !strings.Contains(text, ".") || unicode.IsLetter(rune(text[0])) && !strings.Contains(text, "@")
}

// withoutExtension returns the last segment of a path as a service that drops its extension would read it.
func (s segment) withoutExtension(text string) string {
	const longestWithExtension = 2 * longestPattern
	id, extension, hasDot := strings.Cut(text, ".")
	switch {
	case !hasDot:
		return text
	case s[len(s)-1] != "": // the pattern says how the segment ends
	case len(id) <= longestWithExtension && isExtension(extension) && integerOrUUID.MatchString(id):
		return id
	case len(s) == 2 && len(text) <= longestWithExtension:
		return cmp.Or(formats.ReplaceAllString(text, ""), text)
	default:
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

// compareWidths orders patterns as routers do: from the left, text comes before a
// parameter, and that before a catch-all.
func compareWidths(a, b *Pattern) int {
	for i := range min(len(a.segments), len(b.segments)) {
		if order := a.segments[i].width() - b.segments[i].width(); order != 0 {
			return order
		}
	}
	switch {
	case len(a.segments) != len(b.segments):
		return len(b.segments) - len(a.segments)
	case a.catchAll == b.catchAll:
		return 0
	case a.catchAll:
		return 1
	}
	return -1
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

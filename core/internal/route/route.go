// Package route works out which rules a request meets.
//
// The router's route decides (route.go, pattern.go). Where the router can't place a
// request, patterns also meet each way in which a service might read its path
// (readings.go, path.go). A [Table] does both for a limiter's rules.
package route

import (
	"strings"
	"unicode"
)

// A Syntax is a way of spelling routes.
type Syntax uint8

const (
	// Common is the spelling of a rule's patterns.
	Common Syntax = iota
	// Colons lets a parameter begin at any colon that isn't escaped.
	Colons
	// ServeMux may begin with a host, and takes a final slash for a catch-all.
	ServeMux
)

// Endpoint is core.Endpoint.
type Endpoint struct {
	Method string
	Path   string
	Syntax Syntax
}

// A Route is one of a router's routes.
type Route struct {
	// Method is "" for every method.
	Method string
	// path is as the router spells it.
	path string
	form
}

// New reads a router's spelling of a route.
func New(e Endpoint) Route {
	path := e.Path
	if e.Syntax == ServeMux {
		path = path[max(strings.IndexByte(path, '/'), 0):]
	}
	r := Route{Method: strings.ToUpper(e.Method), path: path}
	if e.Syntax == ServeMux && strings.HasSuffix(path, "/") {
		path += "*"
	}
	r.form, _ = formOf(path, e.Syntax)
	return r
}

func (r Route) String() string { return strings.TrimSpace(r.Method + " " + r.path) }

// Shape is the same for all routers' spellings of the route's path.
func (r Route) Shape() string {
	if r.catchAll {
		return r.fixed + "/*"
	}
	return r.fixed
}

// A form is what all routers' spellings of a path share.
type form struct {
	// fixed is the path up to any catch-all. It has "{}" for each parameter and no empty
	// segments, so the root is "".
	fixed    string
	segments []segment
	// names are the parameters' in order, and last the catch-all's.
	names []string
	// expressions has the regular expression, or "", of each parameter.
	expressions []string
	catchAll    bool
}

// A segment is the texts around its parameters, so it has one more text than those.
type segment []string

const parameter = "{}"

// formOf stops before a catch-all, "{$}" or a brace without its partner. Rest is the
// path from there on.
func formOf(path string, syntax Syntax) (f form, rest string) {
	fixed := "/"
	for rest = path; rest != "" && !stopsAt(rest, syntax); {
		atStart, length := strings.HasSuffix(fixed, "/"), 1
		switch c := rest[0]; {
		case c == '/' && atStart:
		case strings.HasPrefix(rest, `\:`):
			fixed += ":"
			length = 2
		case c == ':' && (atStart || syntax == Colons):
			name, _, _ := strings.Cut(rest[1:], "/")
			name, _, _ = strings.Cut(name, `\:`)
			fixed += parameter
			f.names = append(f.names, name)
			f.expressions = append(f.expressions, "")
			length += len(name)
		case c == '{' && syntax != Colons:
			length = bracedLength(rest)
			name, expression, _ := strings.Cut(rest[1:length-1], ":")
			fixed += parameter
			f.names = append(f.names, name)
			f.expressions = append(f.expressions, expression)
		default:
			fixed += rest[:1]
		}
		rest = rest[length:]
	}
	f.fixed = strings.TrimSuffix(fixed, "/")
	for _, text := range strings.Split(f.fixed, "/")[1:] {
		f.segments = append(f.segments, strings.Split(text, parameter))
	}
	if name, _, ok := cutCatchAll(rest); ok {
		f.catchAll = true
		f.names = append(f.names, name)
	}
	return f, rest
}

func stopsAt(rest string, syntax Syntax) bool {
	if syntax == Colons || rest[0] != '{' && rest[0] != '}' {
		return rest[0] == '*'
	}
	_, _, isCatchAll := cutCatchAll(rest)
	return isCatchAll || bracedLength(rest) == 0 || strings.HasPrefix(rest, "{$}")
}

// cutCatchAll reads the "*", "**", "*name" or "{name...}" that text begins with.
func cutCatchAll(text string) (name, after string, ok bool) {
	if after, ok := strings.CutPrefix(text, "**"); ok {
		return "*", after, true
	}
	if named, ok := strings.CutPrefix(text, "*"); ok {
		after = strings.TrimLeftFunc(named, isIdentifierRune)
		if after == named || unicode.IsDigit(rune(named[0])) {
			return "*", named, true
		}
		return strings.TrimSuffix(named, after), after, true
	}
	length := bracedLength(text)
	name, ok = strings.CutSuffix(text[:length], "...}")
	if !ok || strings.Contains(name, ":") {
		return "", text, false
	}
	return name[1:], text[length:], true
}

// bracedLength returns the length of the parameter that text begins with, whose
// regular expression may have braces of its own, or 0 if there is no whole one.
func bracedLength(text string) int {
	if !strings.HasPrefix(text, "{") {
		return 0
	}
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			return i + 1
		}
	}
	return 0
}

func isIdentifierRune(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

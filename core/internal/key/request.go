package key

import (
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/throttle/throttle/core/internal/forwarding"
	"github.com/throttle/throttle/core/internal/route"
)

// DefaultMaxBodyBytes is the default of core's Config.MaxBodyBytes.
const DefaultMaxBodyBytes = 1 << 20

// Request is the type that core.Request is defined as.
type Request struct {
	http      *http.Request
	framework Framework
	native    any
	settings  *Settings
	// match is set if the limiter has rules with Routes, and rule is the one that reads the request.
	match *route.Match
	rule  int
}

// Framework is core.Framework. Both are aliases, so that no request pays for a conversion.
type Framework = interface {
	Route(native any) string
	Param(native any, name string) string
	Value(native, key any) any
}

// Settings are what a limiter's Config says about reading a request.
type Settings struct {
	Proxies      *forwarding.Resolver
	Watch        *forwarding.Watch
	MaxBodyBytes int64
	Logger       func() *slog.Logger
	// FindRoute returns the router's route. Visible is false if that can't be known.
	FindRoute func(Request) (_ route.Endpoint, visible bool)
	// RouteUnseen is set once that has been logged.
	RouteUnseen atomic.Bool
}

// Init fills in a request that no limiter has taken yet. The framework may be nil.
func (r *Request) Init(request *http.Request, framework Framework, native any) {
	r.http = request
	r.framework = framework
	r.native = native
}

// Use has the request read by a limiter's settings.
func (r *Request) Use(settings *Settings) {
	r.settings = settings
	r.match = nil
}

// UseMatch has Route and Param keys go by the patterns that have met the request's path.
func (r *Request) UseMatch(match *route.Match) { r.match = match }

// TurnTo says which rule, by its index, reads the request from now on.
func (r *Request) TurnTo(rule int) { r.rule = rule }

// Settings returns nil until a limiter has taken the request.
func (r *Request) Settings() *Settings { return r.settings }

// HTTP returns the underlying request.
func (r *Request) HTTP() *http.Request { return r.http }

// Framework returns what Init was given.
func (r *Request) Framework() (framework Framework, native any) { return r.framework, r.native }

// MaxBodyBytes is the largest body that may be read.
func (r *Request) MaxBodyBytes() int64 {
	if r.settings == nil {
		return DefaultMaxBodyBytes
	}
	return r.settings.MaxBodyBytes
}

// Route returns the route's pattern, or "".
func (r *Request) Route() string {
	if r.framework == nil {
		return r.http.Pattern
	}
	return r.framework.Route(r.native)
}

// countedRoute returns the pattern that has met the request's path, or else the router's route.
func (r *Request) countedRoute() (string, error) {
	if r.match == nil {
		return r.Route(), nil
	}
	matched, err := r.match.Route(r.rule)
	switch {
	case err != nil:
		return "", badRequest("The path can be read as more than one route. Spell it plainly.")
	case matched.Path == "":
		return r.Route(), nil
	case r.framework == nil: // an http.Request's Pattern has the method
		return strings.TrimSpace(matched.Method + " " + matched.Path), nil
	}
	return matched.Path, nil
}

// Param returns a parameter of the pattern that has met the request's path, or else of
// the router's route, or "".
func (r *Request) Param(name string) (string, error) {
	if r.match != nil {
		value, ok, err := r.match.Param(r.rule, name)
		if err != nil {
			return "", badRequest("The parameter %s can be read in more than one way. Spell the path plainly.", name)
		}
		if ok {
			return value, nil
		}
	}
	if r.framework == nil {
		return r.http.PathValue(name), nil
	}
	return r.framework.Param(r.native, name), nil
}

// Value returns what the framework's context holds under key, or else the request's.
func (r *Request) Value(key any) any {
	if r.framework != nil {
		if value := r.framework.Value(r.native, key); value != nil {
			return value
		}
	}
	return r.http.Context().Value(key)
}

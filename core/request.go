package core

import (
	"net/http"
	"net/netip"

	"github.com/throttle/throttle/core/internal/field"
	"github.com/throttle/throttle/core/internal/forwarding"
	keys "github.com/throttle/throttle/core/internal/key"
)

// A Request is an HTTP request with what its framework knows of it. It is valid
// only during the call that it is passed to.
type Request keys.Request

func (r *Request) inner() *keys.Request { return (*keys.Request)(r) }

// A Framework is the part of an adapter that answers questions about a request.
// Its methods get the native value that was given to [NewRequest].
type Framework = interface {
	// Route returns the pattern of the route that matches, or "".
	Route(native any) string
	// Param returns a path parameter, percent-decoded exactly once, or "".
	Param(native any, name string) string
	// Value returns what the framework's own context holds under key, or nil.
	Value(native, key any) any
}

// NewRequest is for adapters and for tests of a rule's functions. Native is the
// framework's own context. With a nil framework, the route and parameters are
// r.Pattern and r.PathValue.
func NewRequest(r *http.Request, framework Framework, native any) (req Request) {
	req.inner().Init(r, framework, native)
	return req
}

// HTTP returns the underlying request.
func (r Request) HTTP() *http.Request { return r.inner().HTTP() }

// Route returns the route's pattern as the framework spells it, without a method.
// It is "" if no route matches, or if the limiter is mounted where it can't see the
// route, which is logged once.
func (r Request) Route() string {
	route, settings := r.inner().Route(), r.inner().Settings()
	if route != "" || settings == nil {
		return route
	}
	if _, visible := findRoute(keys.Request(r)); !visible && settings.RouteUnseen.CompareAndSwap(false, true) {
		settings.Logger().Warn("throttle: Request.Route is empty, since the limiter is mounted " +
			"where it can't see the route; on Echo mount it with Use, not Pre, and otherwise inside the router " +
			"or with no other middleware between them")
	}
	return ""
}

// Param returns a path parameter, percent-decoded once. In the functions of a rule that
// has met the request by its path, it is the parameter of the rule's own pattern, or ""
// if the path leaves that in doubt.
func (r Request) Param(name string) string {
	value, _ := r.inner().Param(name)
	return value
}

// Value returns what c.Get gives on Gin and Echo, or else what the request's
// context holds.
func (r Request) Value(key any) any { return r.inner().Value(key) }

// HasValue reports whether [Value] would count r by what is stored under key,
// and not by address as it does a guest. Use it to pick a plan for guests.
func (r Request) HasValue(key any) bool {
	text, _ := keys.ValueText(r.Value(key))
	return text != ""
}

// ClientIP returns the client's address, unmasked, as the limiter's Proxies
// settle it. A client in a 6to4 or Teredo tunnel has its IPv4 address. It is the
// zero Addr if the peer has no readable address, or if middleware has rewritten
// RemoteAddr and no proxy names the client.
func (r Request) ClientIP() netip.Addr {
	if settings := r.inner().Settings(); settings != nil {
		return settings.Proxies.Origin(r.HTTP()).Client()
	}
	return new(forwarding.Resolver).Origin(r.HTTP()).Client()
}

// Body returns the request's body, and leaves all of it for the handler, also
// after an error. Don't change the bytes. If a rule's function returns the error,
// a body over Config.MaxBodyBytes gets 413, and one that breaks off gets 400.
func (r Request) Body() ([]byte, error) {
	body, err := field.Body(r.HTTP(), r.inner().MaxBodyBytes())
	return body, publicError(err)
}

// IsPreflight reports whether r is a browser's CORS preflight. Preflights count
// like any request unless this is given as a Skip. Anyone can send one, so skip
// them only where CORS middleware answers them and no handler does.
func IsPreflight(r Request) bool {
	h := r.HTTP()
	return h.Method == http.MethodOptions && h.ContentLength == 0 &&
		h.Header.Get("Origin") != "" && h.Header.Get("Access-Control-Request-Method") != ""
}

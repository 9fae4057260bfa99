package core

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/throttle/throttle/core/internal/field"
	"github.com/throttle/throttle/core/internal/forwarding"
	keys "github.com/throttle/throttle/core/internal/key"
)

// A Key says who a rule counts. The zero Key is IP().
//
// A request in which a key's value is missing or empty is counted by its client
// address, apart from all real values. The client picks the values of Header,
// Query, Cookie, Param and Field, and gets a fresh quota with each new one, so
// use those after authentication or beside an IP() rule.
type Key keys.Key

func (k Key) inner() keys.Key { return keys.Key(k) }

func keyOf(part keys.Part) Key { return Key(keys.New(part)) }

func invalidKey(err error) Key { return Key(keys.Invalid(err)) }

// IP counts by client address: an IPv4 address, or an IPv6 /64.
func IP() Key { return IPPrefix(32, 64) }

// IPPrefix counts by the first v4 bits of an IPv4 address or v6 bits of an IPv6 one.
func IPPrefix(v4, v6 int) Key {
	if v4 < 1 || v4 > 32 || v6 < 1 || v6 > 128 {
		return invalidKey(fmt.Errorf("IPPrefix(%d, %d) is out of range; use 1 to 32 and 1 to 128, or Global()", v4, v6))
	}
	return keyOf(keys.Part{Kind: keys.Address, V4: v4, V6: v6, Public: true})
}

// Header counts by a request header. Lines that differ get 400.
func Header(name string) Key {
	name = http.CanonicalHeaderKey(strings.TrimSpace(name))
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' }) {
		return invalidKey(fmt.Errorf(`Header(%q) names no header; use a name such as "X-API-Key"`, name))
	}
	return keyOf(keys.Part{Kind: keys.Header, Name: name, Public: name == "Host"})
}

// Query counts by a query parameter. Repeated values that differ get 400.
func Query(name string) Key { return namedKey(keys.Query, name) }

// Cookie counts by a cookie. Repeated values that differ get 400.
func Cookie(name string) Key { return namedKey(keys.Cookie, name) }

// Param counts by a path parameter, percent-decoded once. If its rule meets a request
// by the path, that is the parameter of the rule's own pattern.
func Param(name string) Key { return namedKey(keys.Param, name) }

// Field counts by a value in the query or in a form, multipart or JSON body,
// where dots in name reach into nested objects. It counts the value that the
// handler would be given, or refuses the request: 400 if that is in doubt, 413
// past Config.MaxBodyBytes, 415 for a format it can't read. The handler still
// gets the whole body.
func Field(name string) Key {
	if err := field.CheckName(name); err != nil {
		return invalidKey(err)
	}
	return namedKey(keys.Field, name)
}

func namedKey(kind keys.Kind, name string) Key {
	if name == "" || name != strings.TrimSpace(name) {
		return invalidKey(fmt.Errorf("%v(%q) has an empty name, or spaces around it; give the name alone", kind, name))
	}
	return keyOf(keys.Part{Kind: kind, Name: name})
}

// BasicAuth counts by the user name in Basic authentication, and never by the
// password. To limit guesses, wrap it in ident.Username. A request that has no
// such name then skips the rule, so that it gets the handler's 401 and the
// browser asks for credentials.
func BasicAuth() Key { return keyOf(keys.Part{Kind: keys.BasicAuth}) }

// Value counts by what earlier middleware has stored under key: with c.Set on
// Gin and Echo, or in the request's context. That may be any string or integer
// kind, a whole float or a fmt.Stringer, and 42 and "42" are one key. Anything
// else is a logged 500. Zero, the nil UUID and a Stringer that is its type's zero
// value stand for a guest, and count as missing.
func Value(key any) Key {
	if key == nil || !reflect.ValueOf(key).Comparable() {
		err := fmt.Errorf("Value(%T) can't be a context key; use the one that your middleware stores under", key)
		return invalidKey(err)
	}
	return keyOf(keys.ValuePart(key))
}

// Route counts by the route's pattern, never the raw path. If its rule meets a request
// by the path, that is the rule's own pattern, unless it is a catch-all. Other unknown
// paths have no pattern, so a client's requests to them share one count.
func Route() Key { return keyOf(keys.Part{Kind: keys.Route, Public: true}) }

// Global counts all requests together.
func Global() Key { return Key(keys.New()) }

// KeyFunc counts by what f returns. Its error is a logged 500, unless it comes
// from [BadRequest].
func KeyFunc(f func(Request) (string, error)) Key {
	if f == nil {
		return invalidKey(errors.New("KeyFunc(nil) has no function; pass one"))
	}
	return keyOf(keys.FuncPart(keys.Func, "", func(r keys.Request) (string, error) { return f(Request(r)) }))
}

// Join counts each combination of its keys apart. Where one is missing, the
// address stands in for that one alone.
func Join(key ...Key) Key {
	if len(key) == 0 {
		return invalidKey(errors.New("Join() has no keys; pass some, or use Global()"))
	}
	all := make([]keys.Key, len(key))
	for i := range key {
		all[i] = key[i].inner()
	}
	return Key(keys.Join(all...))
}

// Public marks key's values as fit for an operator to read, as a tenant's name is
// and an API key isn't. Addresses, routes and identities are public already; all
// else is shown only as a fingerprint. Stores hold digests either way.
func Public(key Key) Key { return Key(key.inner().Public()) }

// Identity is for keys that name an account, like those of package ident. Each
// value goes through canonical, whose error becomes a 400 with the error's text.
// A missing value is a 400 too, since counting by address would skip the
// account's limit, but a GET, HEAD or OPTIONS without a body just skips the rule,
// as does any request without the name that [BasicAuth] reads.
func Identity(key Key, canonical func(string) (string, error)) Key {
	return Key(key.inner().Identity(keys.NewSpelling(canonical)))
}

func (k Key) validate(proxies Proxies) error {
	for _, part := range k.inner().Parts() {
		if part.Kind != keys.Header {
			continue
		}
		if forwarding.IsHeader(part.Name) || strings.EqualFold(part.Name, strings.TrimSpace(proxies.Header)) {
			return fmt.Errorf("any client can forge Header(%q); use IP() and set Config.Proxies", part.Name)
		}
	}
	return k.inner().Err()
}

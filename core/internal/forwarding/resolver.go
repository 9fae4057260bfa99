// Package forwarding finds where a request came from, and notices when many
// visitors come out as one address. Package clientip is its public side.
package forwarding

import (
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// maxHops is the most entries of a header that are read. Real chains have a few.
const maxHops = 32

// A Resolver finds clients behind one arrangement of proxies. The zero Resolver
// knows of none.
type Resolver struct {
	trusted         Ranges
	trustUnix       bool
	trustRemoteAddr bool
	hops            int
	header          string // canonical; empty when there is no proxy
	syntax          syntax
}

// An Origin is where a request came from.
type Origin struct {
	// addr is as the connection or header gave it, so a tunnel's is still IPv6.
	addr   netip.Addr
	source source
}

// A source says how an Origin was found.
type source uint8

const (
	fromPeer      source = iota // the peer, which is no trusted proxy
	fromHeader                  // an entry that a proxy wrote
	fromProxy                   // a proxy's own address, since it named no client
	fromRewritten               // the header or nothing, since the peer was overwritten
)

// Client returns the address that the request counts under.
func (o Origin) Client() netip.Addr { return Unwrap(o.addr) }

// IsIn reports whether the request surely came from one of the ranges. An address
// inside a tunnel's is less sure than a peer's, and so is a header that may not
// have come from a proxy.
func (o Origin) IsIn(ranges *Ranges) bool {
	return o.source != fromRewritten && ranges.contains(o.addr)
}

// IsOutside reports whether the request surely came from none of the ranges.
func (o Origin) IsOutside(ranges *Ranges) bool {
	isKnown := o.addr.IsValid() && (o.source == fromPeer || o.source == fromHeader)
	return isKnown && !ranges.contains(o.addr) && !ranges.contains(o.Client())
}

// Origin finds r's client as clientip.Resolver.Client describes.
func (res *Resolver) Origin(r *http.Request) Origin {
	if res.hops > 0 {
		if client, ok := res.countHops(r.Header[res.header]); ok {
			return Origin{client, fromHeader}
		}
	}
	peer, hasPort := parsePeer(r.RemoteAddr)
	switch {
	case !hasPort && peer.IsValid() && !res.trustRemoteAddr && r.Context().Value(http.ServerContextKey) != nil:
		return Origin{res.withoutPeer(r), fromRewritten}
	case res.header == "":
	case res.hops > 0:
		return Origin{peer, fromProxy}
	case res.trusted.contains(peer), !peer.IsValid() && res.trustUnix && overUnixSocket(r):
		return res.walk(r.Header[res.header], peer)
	}
	return Origin{peer, fromPeer}
}

// withoutPeer finds the client of a request whose peer was overwritten. The peer is
// taken for a trusted proxy if one could have connected to this kind of listener.
// Otherwise one visitor could use up the limit of everyone behind the proxy.
func (res *Resolver) withoutPeer(r *http.Request) netip.Addr {
	if unix := overUnixSocket(r); unix && res.trustUnix || !unix && !res.trusted.IsEmpty() {
		return res.walk(r.Header[res.header], netip.Addr{}).addr
	}
	return netip.Addr{}
}

// walk follows the header's lines leftwards from hop, which is trusted.
func (res *Resolver) walk(lines []string, hop netip.Addr) Origin {
	left := maxHops
	for entry := range res.syntax.fromRight(lines) {
		addr, ok := res.syntax.address(entry)
		if ok && (!res.syntax.isList() || !res.trusted.contains(addr)) {
			return Origin{addr, fromHeader}
		}
		if unixHop := res.trustUnix && res.syntax.isList() && strings.HasPrefix(entry, "unix:"); !ok && !unixHop {
			break
		}
		hop = addr
		if left--; left == 0 {
			break
		}
	}
	return Origin{hop, fromProxy}
}

// countHops returns the nth entry from the right. A shorter list didn't come
// through all the proxies, so the client may have written any part of it.
func (res *Resolver) countHops(lines []string) (netip.Addr, bool) {
	left := res.hops
	for entry := range res.syntax.fromRight(lines) {
		if left--; left == 0 {
			return res.syntax.address(entry)
		}
	}
	return netip.Addr{}, false
}

// overUnixSocket reports whether r's peer is on a unix socket.
// Linux names an unbound peer "@". Any other name proves nothing, least of all
// an empty one, so the listener's address decides.
func overUnixSocket(r *http.Request) bool {
	if r.RemoteAddr == "@" {
		return true
	}
	local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return ok && strings.HasPrefix(local.Network(), "unix")
}

package policy

import (
	"net/http"
	"net/netip"
	"slices"

	"github.com/throttle/throttle/core/clientip"
	"github.com/throttle/throttle/core/internal/forwarding"
	keys "github.com/throttle/throttle/core/internal/key"
)

var (
	allIPv4 = forwarding.NewRanges([]netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")})
	allIPv6 = forwarding.NewRanges([]netip.Prefix{netip.MustParsePrefix("::/0")})
)

// from reads addresses and CIDRs. Its test says yes where Config.Exempt would, and no only
// if the client is known to be elsewhere.
func (l *loader) from(n *node) (test, error) {
	prefixes, err := listOf(addressRange)(n)
	if err != nil {
		return nil, err
	}
	if len(prefixes) == 0 {
		return nil, n.mistake("the list is empty; add an address or a CIDR")
	}
	ranges := forwarding.NewRanges(prefixes)
	isProxy := l.proxyTest()
	return func(req keys.Request) answer {
		origin := req.Settings().Proxies.Origin(req.HTTP())
		client := origin.Client()
		isRewrittenOrMissing := !origin.IsIn(&allIPv4) && !origin.IsIn(&allIPv6)
		isTunneled := client.Is4() && origin.IsIn(&allIPv6)
		switch {
		case origin.IsIn(&ranges):
			return yes
		case isRewrittenOrMissing, isProxy(origin, req.HTTP()):
			return unknown
		case isTunneled && slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(client) }):
			return unknown
		}
		return no
	}, nil
}

func addressRange(n *node) (netip.Prefix, error) {
	if n.text == "" {
		return netip.Prefix{}, n.wants("an address or a CIDR")
	}
	prefix, err := forwarding.ParseRange(n.text)
	if err != nil {
		return prefix, n.mistake("%.400s", err)
	}
	return prefix, nil
}

// proxyTest returns what tells whether an origin is a proxy's own, since that named no client.
func (l *loader) proxyTest() func(forwarding.Origin, *http.Request) bool {
	if l.proxies.Hops > 0 {
		return func(origin forwarding.Origin, r *http.Request) bool {
			peer, _ := clientip.Parse(r.RemoteAddr)
			return origin.Client() == peer
		}
	}
	var prefixes []netip.Prefix
	for _, text := range l.proxies.Trusted {
		if prefix, err := forwarding.ParseRange(text); err == nil { // a unix socket has no address
			prefixes = append(prefixes, prefix)
		}
	}
	trusted := forwarding.NewRanges(prefixes)
	return func(origin forwarding.Origin, _ *http.Request) bool { return origin.IsIn(&trusted) }
}

package policy

import (
	"net/netip"

	"github.com/throttle/throttle/core/internal/forwarding"
	keys "github.com/throttle/throttle/core/internal/key"
)

// fromRanges reads addresses and CIDRs. Its test says yes where Config.Exempt would, and no only
// if the client is known to be elsewhere.
func fromRanges(n *node) (test, error) {
	prefixes, err := listOf(addressRange)(n)
	if err != nil {
		return nil, err
	}
	if len(prefixes) == 0 {
		return nil, n.mistake("the list is empty; add an address or a CIDR")
	}
	ranges := forwarding.NewRanges(prefixes)
	return func(req keys.Request) answer {
		switch origin := req.Settings().Proxies.Origin(req.HTTP()); {
		case origin.IsIn(&ranges):
			return yes
		case origin.IsOutside(&ranges):
			return no
		}
		return unknown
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

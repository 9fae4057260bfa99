package forwarding

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/throttle/throttle/core/internal/setting"
)

// Proxies is clientip.Proxies, which describes the fields.
type Proxies struct {
	Trusted         []string
	Header          string
	Hops            int
	TrustRemoteAddr bool
}

// NewResolver checks p and returns its Resolver. An error starts with the field at fault.
func NewResolver(p Proxies) (*Resolver, error) {
	resolver, err := newResolver(p)
	return resolver, setting.In("Proxies", err)
}

func newResolver(p Proxies) (*Resolver, error) {
	header := strings.TrimSpace(p.Header)
	switch {
	case p.Hops < 0:
		return nil, setting.Errorf("Hops",
			"%d is negative; set the number of entries that your proxies add to the header, or 0", p.Hops)
	case p.Hops > maxHops:
		return nil, setting.Errorf("Hops",
			"%d is over the limit of %d; set the number of entries that your proxies add to the header",
			p.Hops, maxHops)
	case p.Hops > 0 && len(p.Trusted) > 0:
		return nil, setting.Errorf("Hops",
			"can't be combined with Trusted; keep Trusted if you know the proxies' addresses, else Hops")
	case strings.Trim(header, tokenChars) != "":
		return nil, setting.Errorf("Header", "%q is not a header name; give one name, such as X-Real-IP", p.Header)
	case p.Hops == 0 && len(p.Trusted) == 0:
		if header != "" {
			return nil, setting.Errorf("Header",
				"any client can send %s; list the proxies that set it in Trusted, or set Hops", header)
		}
		return &Resolver{trustRemoteAddr: p.TrustRemoteAddr}, nil
	case header == "":
		header = "X-Forwarded-For"
	}

	name := http.CanonicalHeaderKey(header)
	res := &Resolver{hops: p.Hops, header: name, syntax: syntaxOf(name), trustRemoteAddr: p.TrustRemoteAddr}
	if p.Hops > 1 && !res.syntax.isList() {
		return nil, setting.Errorf("Hops",
			"%s holds one address, so it has no entry %d; set Hops to 1", header, p.Hops)
	}
	var trusted []netip.Prefix
	covered := coverage{}
	for i, text := range p.Trusted {
		if strings.EqualFold(strings.TrimSuffix(strings.TrimSpace(text), ":"), "unix") {
			res.trustUnix = true
			continue
		}
		prefix, err := ParseRange(text)
		if err != nil {
			return nil, setting.InItem("Trusted", i, err)
		}
		if covered.completedBy(prefix) {
			err := fmt.Errorf("with the ranges before it, %q %s", text, coversEverything)
			return nil, setting.InItem("Trusted", i, err)
		}
		trusted = append(trusted, prefix)
	}
	res.trusted = NewRanges(trusted)
	return res, nil
}

// tokenChars are the characters of a header name (RFC 9110, section 5.6.2).
const tokenChars = "!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// coverage maps a range to one of its halves that is known to be covered.
type coverage map[netip.Prefix]netip.Prefix

// completedBy adds p, and reports whether a whole address family is now covered.
func (c coverage) completedBy(p netip.Prefix) bool {
	for p.Bits() > 0 {
		whole := netip.PrefixFrom(p.Addr(), p.Bits()-1).Masked()
		if half, ok := c[whole]; !ok || half == p {
			c[whole] = p
			return false
		}
		p = whole
	}
	return true
}

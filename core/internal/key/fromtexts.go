package key

import (
	"net/netip"

	"github.com/throttle/throttle/core/clientip"
)

// FromTexts returns the Bytes that a request with these texts would give. An empty
// text is an error unless anonymous is an address to stand in for it. An error is
// [ErrSkipped], or else a [*field.Error] that names the rule.
func (k Key) FromTexts(rule string, texts []string, anonymous netip.Addr) (Bytes, error) {
	parts := k.Parts()
	if len(texts) != len(parts) {
		return nil, badRequest("The key of rule %q has %d parts, but %d were given.", rule, len(parts), len(texts))
	}
	var key Bytes
	for i := range parts {
		p := &parts[i]
		if p.Kind == Address {
			addr, ok := p.parseAddress(texts[i])
			switch {
			case !ok && !p.anyText:
				return nil, badRequest("Part %d of the key of rule %q must be an IP address.", i+1, rule)
			case p.onlyIPv6 && (!ok || !addr.Is6()):
				return nil, ErrSkipped
			case ok:
				key = appendAddress(key, tagAddress, addr, p.V4, p.V6)
				continue
			}
		}
		text, err := p.spell(texts[i], nil)
		switch {
		case err != nil:
			return nil, err
		case text != "":
			key = appendText(key, text)
		case anonymous.IsValid() && p.IsText() && !p.IsIdentity():
			key = appendMissing(key, anonymous)
		default:
			return nil, badRequest("Part %d of the key of rule %q is empty.", i+1, rule)
		}
	}
	return key, nil
}

// AddressIn returns the last address among texts that FromTexts has taken, unmasked.
func (k Key) AddressIn(texts []string) (address netip.Addr) {
	parts := k.Parts()
	for i := range parts {
		if parts[i].Kind != Address {
			continue
		}
		if addr, ok := parts[i].parseAddress(texts[i]); ok {
			address = addr
		}
	}
	return address
}

// parseAddress also takes a prefix, as Describe writes it, if that is one key.
func (p *Part) parseAddress(text string) (netip.Addr, bool) {
	if addr, ok := clientip.Parse(text); ok {
		return addr, true
	}
	prefix, err := clientip.ParseRange(text)
	if prefix.Addr().Is4() {
		return prefix.Addr(), prefix.Bits() >= p.V4
	}
	return prefix.Addr(), err == nil && prefix.Bits() >= p.V6
}

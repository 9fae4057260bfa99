package ident

import (
	"net/mail"
	"net/netip"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/throttle/throttle/core/internal/key"
)

// A mailbox is an e-mail address in the loose form that is counted.
type mailbox struct{ local, domain string }

func emailKey(email string) (string, error) {
	if !tooLong(email) && !strings.Contains(norm.NFKC.String(email), "@") {
		// Some applications take a user name here too, and some users type their password.
		name, err := usernameKey(email)
		return key.Secret(name), err
	}
	box, err := readMailbox(email)
	return box.local + "@" + box.domain, err
}

// readMailbox takes a bare address, or else whatever net/mail reads as one.
func readMailbox(email string) (mailbox, error) {
	cleaned, err := clean(visible(email))
	if err != nil {
		return mailbox{}, err
	}
	local, domain, err := splitAddress(cleaned)
	if err == nil {
		_, domain, err = parseDomain(domain)
	}
	if err != nil {
		// The handler parses the text as it was sent, and NFKC can add quotes and brackets.
		parsed, unreadable := mail.ParseAddress(strings.TrimSpace(email))
		if unreadable != nil {
			return mailbox{}, err
		}
		if cleaned, err = clean(visible(parsed.Address)); err != nil {
			return mailbox{}, err
		}
		at := strings.LastIndexByte(cleaned, '@')
		local, domain = cleaned[:at], looseDomain(cleaned[at+1:])
	}
	if err := checkKeyScripts(local + "@" + domain); err != nil {
		return mailbox{}, err
	}
	box := mailbox{local: loosen(foldCase(local)), domain: loosen(foldCase(domain))}
	if box.local == "" {
		return mailbox{}, errNoAddress
	}
	return box, nil
}

// looseDomain also reads what net/mail takes and IDNA doesn't, such as an
// underscore or an IP address in brackets.
func looseDomain(domain string) string {
	plain := loosen(foldCase(domain))
	for _, spelling := range []string{domain, plain} {
		if _, readable, err := parseDomain(spelling); err == nil {
			return readable
		}
	}
	if addr, err := netip.ParseAddr(strings.TrimPrefix(strings.Trim(plain, "[]"), "ipv6:")); err == nil {
		return addr.Unmap().WithZone("").String()
	}
	return plain
}

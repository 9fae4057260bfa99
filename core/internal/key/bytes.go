package key

import (
	"encoding/binary"
	"iter"
	"net/netip"
	"strings"
)

// Bytes are the values of a key's parts in order. Each is a tag, a length and its
// content, so that parts can't run together.
type Bytes []byte

const (
	tagText    = 't'
	tagAddress = 'a'
	tagMissing = 'm' // the address, standing in for missing text

	// ipv4KeyBytes is a tag, a length, a prefix length and an address.
	ipv4KeyBytes = 3 + 4
)

func appendText(key []byte, text string) []byte {
	key = append(key, tagText)
	key = binary.AppendUvarint(key, uint64(len(text)))
	return append(key, text...)
}

func appendMissing(key []byte, client netip.Addr) []byte {
	return appendAddress(key, tagMissing, client, 32, 64)
}

// appendAddress writes a prefix length and the masked address. All peers without
// an address share the empty content.
func appendAddress(key []byte, tag byte, addr netip.Addr, v4, v6 int) []byte {
	switch {
	case addr.Is4():
		bytes := addr.As4()
		masked := binary.BigEndian.Uint32(bytes[:]) &^ (1<<(32-v4) - 1)
		return binary.BigEndian.AppendUint32(append(key, tag, 5, byte(v4)), masked)
	case addr.Is6():
		bytes := netip.PrefixFrom(addr, v6).Masked().Addr().As16()
		return append(append(key, tag, 17, byte(v6)), bytes[:]...)
	default:
		return append(key, tag, 0)
	}
}

// parts yields the tag and the content of each part.
func (b Bytes) parts() iter.Seq2[byte, []byte] {
	return func(yield func(byte, []byte) bool) {
		for rest := b; len(rest) > 0; {
			length, size := binary.Uvarint(rest[1:])
			content := rest[1+size:][:length]
			if !yield(rest[0], content) {
				return
			}
			rest = rest[1+size+len(content):]
		}
	}
}

// Texts returns the text of each part, secrets included. A missing part is "", and
// anonymous is then the address that stands in for it.
func (b Bytes) Texts() (texts []string, anonymous string) {
	for tag, content := range b.parts() {
		var text string
		switch tag {
		case tagAddress:
			text = describeAddress(content)
		case tagMissing:
			anonymous, _, _ = strings.Cut(describeAddress(content), "/")
		default:
			text = string(content)
		}
		texts = append(texts, text)
	}
	return texts, anonymous
}

// secretMark begins no name, since it is a control character.
const secretMark = "\x00"

// Secret marks the text of an identity as unfit to show, though others of its rule are.
func Secret(text string) string { return secretMark + text }

func (p *Part) mayShow(text []byte) bool {
	if p.IsIdentity() && strings.HasPrefix(string(text), secretMark) {
		return false
	}
	return p.Public && !p.anyText
}

// ShownTexts returns those of b's texts that Describe shows, and whether it hides any.
func (k Key) ShownTexts(b Bytes) (shown []string, hides bool) {
	parts := k.Parts()
	for tag, content := range b.parts() {
		switch {
		case tag != tagText:
		case parts[0].mayShow(content):
			shown = append(shown, string(content))
		default:
			hides = true
		}
		parts = parts[1:]
	}
	return shown, hides
}

// Describe turns b, which k has made, into words for an operator. Secret stands for
// each text that isn't fit to show.
func (k Key) Describe(b Bytes, secret string) string {
	const longest = 100
	var words []string
	for tag, content := range b.parts() {
		var word string
		switch {
		case tag == tagAddress:
			word = describeAddress(content)
		case tag == tagMissing:
			word = describeAddress(content) + " (no key)"
		case !k.Parts()[len(words)].mayShow(content):
			word = secret
		case len(content) > longest:
			word = strings.ToValidUTF8(string(content[:longest]), "") + "…"
		default:
			word = strings.ToValidUTF8(string(content), "\uFFFD")
		}
		words = append(words, word)
	}
	if len(words) == 0 {
		return "everyone"
	}
	return strings.Join(words, ", ")
}

func describeAddress(content []byte) string {
	if len(content) == 0 {
		return "unknown address"
	}
	addr, _ := netip.AddrFromSlice(content[1:])
	if bits := int(content[0]); bits < addr.BitLen() {
		return netip.PrefixFrom(addr, bits).String()
	}
	return addr.String()
}

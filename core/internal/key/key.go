// Package key is the inside of a core.Key, for core and the packages under it.
//
// A [Key] is a list of parts (part.go). A [Reader] takes each part's text from a
// request (read.go) and gives it one spelling (spelling.go), or [Key.FromTexts] is
// given the texts. Either way the result is [Bytes], which a [Hasher] turns into a
// [Subject] and that into the IDs of counters. Shared stores hold those IDs, so none
// of these steps may ever give another result.
package key

import (
	"errors"
	"slices"
)

// Key is the type that core.Key is defined as. The zero Key counts by address.
type Key struct {
	parts []Part
	err   error
	// family is shared by a key and those that were widened from it.
	family *Family
}

// New returns a key of these parts. With none it counts everybody together.
func New(parts ...Part) Key { return Key{parts: append([]Part{}, parts...)} }

// Invalid returns a key that makes core.New fail with err.
func Invalid(err error) Key { return Key{err: err} }

// Join returns a key of all the parts of keys.
func Join(keys ...Key) Key {
	joined := New()
	for _, k := range keys {
		joined.parts = append(joined.parts, k.Parts()...)
		joined.err = errors.Join(joined.err, k.err)
	}
	return joined
}

var zeroParts = []Part{{Kind: Address, V4: 32, V6: 64, Public: true, anyText: true}}

// Parts returns the key's parts, which the caller must not change.
func (k Key) Parts() []Part {
	if k.IsZero() {
		return zeroParts
	}
	return k.parts
}

// Err returns the mistake in making the key.
func (k Key) Err() error { return k.err }

// IsZero reports whether the key was left out.
func (k Key) IsZero() bool { return k.parts == nil }

// IsGlobal reports whether the key counts everybody together.
func (k Key) IsGlobal() bool { return len(k.Parts()) == 0 }

// IsAddress reports whether the key counts by the client's address and nothing else.
func (k Key) IsAddress() bool { return !k.IsGlobal() && !k.hasText() }

// hasText reports whether some part is not the client's address.
func (k Key) hasText() bool { return slices.ContainsFunc(k.parts, Part.IsText) }

// IsIdentity reports whether some part names an account.
func (k Key) IsIdentity() bool { return slices.ContainsFunc(k.parts, Part.IsIdentity) }

// Has reports whether some part is of that kind.
func (k Key) Has(kind Kind) bool {
	return slices.ContainsFunc(k.Parts(), func(p Part) bool { return p.Kind == kind })
}

// Labels names each part for an operator.
func (k Key) Labels() []string {
	labels := []string{}
	for _, p := range k.Parts() {
		labels = append(labels, p.Label())
	}
	return labels
}

// CountsLike reports whether the two keys are known to make the same of every request,
// apart from the spellings that [Key.WithNames] joins.
func (k Key) CountsLike(other Key) bool {
	return slices.EqualFunc(k.Parts(), other.Parts(), Part.countsLike)
}

// ShowsLike reports whether the two keys describe the same Bytes in the same words.
func (k Key) ShowsLike(other Key) bool {
	return slices.EqualFunc(k.Parts(), other.Parts(), Part.showsLike)
}

// Public returns the key with all its text fit to show.
func (k Key) Public() Key {
	return k.changeTexts(func(p *Part) { p.Public = true })
}

// Identity returns the key with each text as the name of an account, spelled by spelling.
func (k Key) Identity(spelling *Spelling) Key {
	if k.err == nil && (spelling.canonical == nil || !k.hasText()) {
		return Invalid(errors.New(`an identity needs a function and a key that reads text, such as Field("username")`))
	}
	return k.changeTexts(func(p *Part) {
		p.spellings = append(slices.Clip(p.spellings), spelling)
		p.Public = true
	})
}

func (k Key) changeTexts(change func(*Part)) Key {
	changed := Key{parts: slices.Clone(k.parts), err: k.err}
	for i := range changed.parts {
		if changed.parts[i].IsText() {
			change(&changed.parts[i])
		}
	}
	return changed
}

// A Family ties the keys of a rule's networks to the rule's own, whatever the rules
// are called later. It has a size, so that no two have the same address.
type Family struct{ _ byte }

// Family returns nil for a key that is in none.
func (k Key) Family() *Family { return k.family }

// WithNewFamily returns the key as the head of a family, which Widened then passes on.
func (k Key) WithNewFamily() Key {
	k.family = new(Family)
	return k
}

// Widened returns the key that counts IPv6 clients by a prefix of so many bits, and
// skips all others. It is not ok if the key has no narrower address.
func (k Key) Widened(bits int) (wider Key, ok bool) {
	k.parts = slices.Clone(k.Parts())
	for i := range k.parts {
		if p := &k.parts[i]; p.Kind == Address && p.V6 > bits {
			p.V6 = bits
			p.onlyIPv6 = true
			ok = true
		}
	}
	return k, ok
}

// IsWidened reports whether the key came from Widened.
func (k Key) IsWidened() bool {
	return slices.ContainsFunc(k.parts, func(p Part) bool { return p.onlyIPv6 })
}

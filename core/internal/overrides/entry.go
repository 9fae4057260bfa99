package overrides

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"net/netip"
	"time"

	"github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/stores"
)

// A Key names a subject or a network.
type Key struct {
	high, low uint64
	// bits is 0 for a subject, and else the length of a prefix, with IPv4 mapped into IPv6.
	bits uint8
}

const (
	keyBytes   = 17
	mappedBits = 96
)

// SubjectKey returns the key of one key under one rule.
func SubjectKey(subject key.Subject) Key {
	low, high := subject.Words()
	return Key{high: high, low: low}
}

// NetworkKey returns the key of a network.
func NetworkKey(network netip.Prefix) Key {
	bits := network.Bits()
	if network.Addr().Is4() {
		bits += mappedBits
	}
	return addressKey(network.Addr()).masked(uint8(bits))
}

func addressKey(addr netip.Addr) Key {
	bytes := addr.As16()
	return Key{high: binary.BigEndian.Uint64(bytes[:8]), low: binary.BigEndian.Uint64(bytes[8:])}
}

func (k Key) masked(bits uint8) Key {
	const all = uint64(math.MaxUint64)
	return Key{high: k.high &^ (all >> bits), low: k.low &^ (all >> (max(bits, 64) - 64)), bits: bits}
}

func (k Key) isNetwork() bool { return k.bits != 0 }

func (k Key) isIPv4() bool { return k.high == 0 && k.low>>32 == 0xffff }

// hash picks a key's part of the stored set, so it never changes.
func (k Key) hash() uint64 {
	const odd = 0x9e3779b97f4a7c15
	h := (k.high + uint64(k.bits)) * odd
	h = (h ^ h>>32 ^ k.low) * odd
	return (h ^ h>>32) * odd
}

func (k Key) part() int { return int(k.hash() >> (64 - partBits)) }

func (k Key) append(b []byte) []byte {
	return append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, k.high), k.low), k.bits)
}

func keyFrom(b [keyBytes]byte) Key {
	return Key{high: binary.BigEndian.Uint64(b[:8]), low: binary.BigEndian.Uint64(b[8:]), bits: b[16]}
}

// String returns the key in hex.
func (k Key) String() string { return hex.EncodeToString(k.append(nil)) }

// ParseKey reads what String wrote.
func ParseKey(text string) (Key, bool) {
	b, err := hex.DecodeString(text)
	if err != nil || len(b) != keyBytes {
		return Key{}, false
	}
	return keyFrom([keyBytes]byte(b)), true
}

// A Kind says what an entry does. Its numbers are stored.
type Kind uint8

// A clearing does nothing but keep earlier entries for its key from coming back.
const (
	Clearing Kind = iota
	Ban
	Limit
)

// Never is the Until of an entry without an end.
const Never = math.MaxInt64

// An Entry is the latest change for a key. Its times are Unix microseconds. Once
// it is in a set, nobody changes it.
type Entry struct {
	Key  Key
	Kind Kind
	// Version is when the change was made, but later than all before it in its part.
	Version int64
	Until   int64
	// Limit is zero if this instance can't read LimitText, as for an unknown time zone.
	Limit     stores.Limit
	LimitText string
	// Rule is empty for a network. Label describes the key.
	Rule, Label, Reason, By string
}

// HasEnd is false for an entry that lasts until it is cleared.
func (e *Entry) HasEnd() bool { return e.Until != Never }

// TimeLeft is for an entry that has an end. It is never less than the stores' unit.
func (e *Entry) TimeLeft() time.Duration {
	return max(time.Until(time.UnixMicro(e.Until)), time.Microsecond)
}

func (e *Entry) endedBy(now int64) bool { return e.Kind == Clearing || e.Until <= now }

// inForce reads the clock only if it has to.
func (e *Entry) inForce() bool {
	return e.Kind != Clearing && (e.Until == Never || e.Until > time.Now().UnixMicro())
}

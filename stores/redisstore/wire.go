package redisstore

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"math"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/stores"
)

const (
	// keyFormat changes if a release ever writes what an earlier one can't read.
	keyFormat = "1"
	// idLength is the length of an ID in base64.
	idLength = 22

	// Numbers travel, and are stored, as little-endian doubles, which Lua takes as they are.
	numberSize        = 8
	headSize, hitSize = 4 + 4*numberSize, 2 * numberSize
	// opSize is that of a whole op without its rarer fields.
	opSize = 9 + 5*numberSize
)

func keyPrefix(prefix string) string {
	prefix = cmp.Or(strings.TrimSuffix(strings.TrimSpace(prefix), ":"), "throttle")
	return strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D").Replace(prefix) + ":" + keyFormat + ":"
}

func (s *Store) key(id stores.ID) string {
	var text [idLength]byte
	base64.RawURLEncoding.Encode(text[:], id[:])
	return s.prefix + string(text[:])
}

// hasMore reports whether op needs its rarer fields.
func hasMore(op *stores.Op) bool {
	return op.Verb > stores.Debit || op.Block.For > 0 || op.Age > 0 || step.IsCalendar(op.Limit)
}

// areAlike reports whether two calls are plain charges that differ only in their
// counters and tags, so that the second needs no more than its target.
func areAlike(first, next []stores.Op) bool {
	a := &first[0]
	b := &next[0]
	return len(first) == 1 && len(next) == 1 && a.Verb == stores.Charge && b.Verb == stores.Charge &&
		a.Limit == b.Limit && a.Cost == b.Cost && a.Cost > 0 && a.Refundable == b.Refundable &&
		!hasMore(a) && !hasMore(b) && a.Limit.Algorithm() != stores.AlgorithmConcurrent
}

// increment adds one to a packed count, if it has room.
func increment(count *byte) bool {
	if *count == math.MaxUint8 {
		return false
	}
	*count++
	return true
}

// appendTarget packs op's counter and tag. The last byte counts the charges that it stands for.
func appendTarget(b []byte, op *stores.Op, key uint16) []byte {
	return append(appendNumbers(binary.LittleEndian.AppendUint16(b, key+1), op.Tag), 1)
}

// appendOp packs an op on the counter with that index, after which its call has following more.
// The first byte counts the like charges that come next.
func (s *Store) appendOp(b []byte, op *stores.Op, lease *step.Lease, key uint16, following int) []byte {
	limit := op.Limit
	algorithm := limit.Algorithm()
	calendar := step.IsCalendar(limit)
	if calendar {
		algorithm = stores.AlgorithmCalendarDay // the script tells them apart only by their ends
	}
	concurrent := algorithm == stores.AlgorithmConcurrent
	var record step.Lease
	if lease != nil {
		record = *lease
	}
	more := hasMore(op) || record.Share != 0

	b = binary.LittleEndian.AppendUint16(append(b, 0), uint16(following))
	b = append(b, byte(op.Verb), byte(algorithm), flag(op.Shadow)|flag(op.Refundable)<<1|flag(more)<<2)
	b = appendNumbers(b, limit.N(), limit.Capacity(), limit.Period().Microseconds(), op.Cost)
	b = appendTarget(b, op, key)
	if more {
		b = appendNumbers(b, blockLength(op.Block.For), op.Block.Max.Microseconds(), op.For.Microseconds(),
			op.Age.Microseconds(), op.Receipt.At, op.Receipt.Tag, op.Receipt.Cost)
	}
	if more && concurrent {
		b = appendNumbers(b, record.Share, int64(record.Tag))
	}
	if calendar {
		// Lua knows no zones, so it gets three periods' ends and its clock picks one.
		edge := s.now().Add(time.Duration(s.ahead.Load()) - op.Age - limit.Period())
		b = appendNumbers(b, edge.UnixMicro())
		for range 3 {
			edge = limit.PeriodEnd(edge)
			b = appendNumbers(b, edge.UnixMicro())
		}
	}
	return b
}

// blockLength keeps a block of under a microsecond from reading as none.
func blockLength(d time.Duration) int64 { return max(d.Microseconds(), int64(flag(d > 0))) }

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(number)))
	}
	return b
}

func numberAt(text string, index int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(text[index*numberSize:][:numberSize]))))
}

// decode reads a value that the script has found readable, or an empty one. The
// state's hits are cut from room, with one to spare.
func decode(value string, room []step.Hit) (state step.State, rest []step.Hit) {
	if value == "" {
		return state, room
	}
	numbers := value[4:]
	state = step.State{
		Tag:       uint16(value[2]) | uint16(value[3])<<8,
		Expires:   numberAt(numbers, 0),
		Used:      numberAt(numbers, 1),
		At:        numberAt(numbers, 2),
		Remainder: numberAt(numbers, 3),
	}
	numbers = numbers[4*numberSize:]
	if value[1] == 1 {
		state.Block = step.Block{
			Until:  numberAt(numbers, 0),
			Forget: numberAt(numbers, 1),
			Length: numberAt(numbers, 2),
			Room:   numberAt(numbers, 3),
		}
		numbers = numbers[4*numberSize:]
	}
	count := len(numbers) / hitSize
	state.Hits = room[: count : count+1]
	rest = room[count+1:]
	for i := range state.Hits {
		state.Hits[i] = step.Hit{At: numberAt(numbers, 2*i), Value: numberAt(numbers, 2*i+1)}
	}
	return state, rest
}

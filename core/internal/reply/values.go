package reply

import (
	"strconv"
	"strings"
)

// values makes header values without allocating for each. It cuts slices
// from small blocks and hands out every part once, so no two responses share one.
type values struct {
	slices []string
	// recent holds numbers' texts by their low bits. Reset times repeat from one
	// request to the next.
	recent [64]struct {
		number int64
		text   string
	}
	digits strings.Builder
}

// take returns n slots that no other response has.
func (v *values) take(n int) []string {
	if len(v.slices) < n {
		v.slices = make([]string, 30)
	}
	taken := v.slices[:n:n]
	v.slices = v.slices[n:]
	return taken
}

func (v *values) one(value string) []string {
	slice := v.take(1)
	slice[0] = value
	return slice
}

func (v *values) number(n int64) string {
	if n < 100 {
		return strconv.FormatInt(n, 10) // from a table
	}
	recent := &v.recent[uint64(n)%uint64(len(v.recent))]
	if recent.number != n {
		const longest = 20
		if v.digits.Cap()-v.digits.Len() < longest {
			v.digits.Reset()
			v.digits.Grow(256)
		}
		start := v.digits.Len()
		v.digits.Write(strconv.AppendInt(make([]byte, 0, longest), n, 10))
		recent.number, recent.text = n, v.digits.String()[start:]
	}
	return recent.text
}

package stores

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const longestLimitText = 256

// MarshalText returns text that [ParseLimit] reads as the same limit. The zero
// Limit is the empty text, and any other invalid limit is an error.
func (l Limit) MarshalText() ([]byte, error) {
	if l == (Limit{}) {
		return []byte{}, nil
	}
	if err := l.Validate(); err != nil {
		return nil, err
	}
	if l.kind == fixedWindow {
		return []byte(l.String() + " in a fixed window"), nil
	}
	return []byte(l.String()), nil
}

// UnmarshalText is [ParseLimit], but takes the empty text for the zero Limit.
func (l *Limit) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*l = Limit{}
		return nil
	}
	parsed, err := ParseLimit(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}

// ParseLimit reads a valid limit from text such as "600/minute". Package core
// lists the forms.
func ParseLimit(text string) (Limit, error) {
	if len(text) > longestLimitText {
		return Limit{}, fmt.Errorf(`a limit's text has %d bytes; use at most %d, as in "600/minute"`,
			len(text), longestLimitText)
	}
	s := scanner{rest: text}
	l, err := s.limit()
	s.skipSpace()
	if err == nil && s.rest != "" {
		err = s.wants(`nothing more; only "burst 20" or "fixed" may follow a period, ` +
			`and a zone goes with "calendar", as in "1000/calendar day UTC"`)
	}
	if err == nil {
		err = l.Validate()
	}
	if err != nil {
		return Limit{}, fmt.Errorf("%q is no limit: %w", text, err)
	}
	return l, nil
}

func (s *scanner) limit() (Limit, error) {
	if s.take("unlimited") {
		return Unlimited(), nil
	}
	n, err := s.count(`a whole number in digits, as in "600/minute", or "unlimited"; ` +
		`for a fraction, use a longer period, such as "30/minute" for half a request a second`)
	if err != nil {
		return Limit{}, err
	}
	s.take("requests", "request", "req", "r")
	switch {
	case s.take("in flight", "concurrent"):
		return Concurrent(n), nil
	case !s.take("/", "per", "every"):
		return Limit{}, s.wants(`a period after the number, as in "600/minute", or "in flight"`)
	case s.take("calendar"):
		return s.calendar(n)
	case s.take("billing month"):
		return s.billingMonth(n)
	}
	per, err := s.period()
	switch {
	case err != nil:
		return Limit{}, err
	case s.take("burst", "with burst", "with a burst"):
		s.take("of", "=", ":")
		burst, err := s.count(`a whole number after "burst", as in "10/second burst 20"`)
		return TokenBucket(n, per, burst), err
	case s.take("in a fixed window", "fixed window", "fixed"):
		return FixedWindow(n, per), nil
	}
	s.take("in a sliding window", "sliding window", "sliding")
	return SlidingWindow(n, per), nil
}

// count reads a whole number, whose thousands may be set off by "," or "_".
func (s *scanner) count(wanted string) (int, error) {
	before := *s
	number := strings.TrimRight(s.span("0123456789,_."), ",")
	if number != "" && s.takeMoreOfNumber() {
		return 0, before.wants(`the whole number in digits alone, such as "10000"`)
	}
	groups := strings.Split(strings.ReplaceAll(number, "_", ","), ",")
	n, err := strconv.Atoi(strings.Join(groups, ""))
	if errors.Is(err, strconv.ErrRange) {
		return 0, before.wants(fmt.Sprintf(`a number up to %d, or "unlimited"`, MaxCount))
	}
	for _, group := range groups[1:] {
		mayBeDecimal := len(group) != 3 || len(groups[0]) > 3 || strings.TrimLeft(groups[0], "0") == ""
		if mayBeDecimal {
			err = strconv.ErrSyntax
		}
	}
	if err != nil {
		return 0, before.wants(wanted)
	}
	return n, nil
}

// takeMoreOfNumber reads what follows the first digits of "10k", "1 million", "1e6", "10 000" or "10'000".
func (s *scanner) takeMoreOfNumber() bool {
	return s.take("k", "m", "b", "g", "mio", "bn", "thousand", "million", "billion", "e", "'", "’") ||
		s.span("0123456789") != ""
}

var periodUnits = []struct {
	length time.Duration
	names  []string
}{
	{time.Millisecond, []string{"ms", "millisecond", "milliseconds"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Minute, []string{"m", "min", "mins", "minute", "minutes"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{day, []string{"d", "day", "days"}},
	{7 * day, []string{"w", "week", "weeks"}},
}

// period reads "minute", "5 minutes", "1.5s" or "1h30m". Only a smaller unit may
// follow another, and only after a number, or "5/s, 100m" would be one period.
func (s *scanner) period() (time.Duration, error) {
	const wanted = `a period such as "minute", "90s" or "12 hours", ` +
		`in ms, seconds, minutes, hours, days or weeks`
	var total big.Rat
	number := s.span("0123456789.")
	below := MaxPeriod
	for {
		amount, ok := new(big.Rat).SetString(cmp.Or(number, "1"))
		if !ok {
			return 0, fmt.Errorf("%q is no number; write %s", number, wanted)
		}
		if s.take("month", "months", "mo", "year", "years", "y") {
			return 0, errors.New(`months and years differ in length; ` +
				`write "1000/calendar month UTC", "1000/billing month day 15 UTC" or "1000/30 days"`)
		}
		if below == MaxPeriod && s.isAtLoneM() {
			return 0, errors.New(`"M" may be a minute or a month; write "1000/minute" or "1000/calendar month UTC"`)
		}
		unit := s.unit()
		if unit == 0 {
			return 0, s.wants(wanted)
		}
		if unit >= below {
			return 0, errors.New(`it has a second period; write one, such as "1h30m", ` +
				`and give each limit a rule of its own`)
		}
		below = unit
		if number == "" {
			below = 0
		}
		total.Add(&total, amount.Mul(amount, big.NewRat(int64(unit), 1)))
		number = s.span("0123456789.")
		if number == "" {
			break
		}
	}
	if total.Cmp(big.NewRat(int64(MaxPeriod), 1)) > 0 {
		return 0, errors.New("the period is too long; use a millisecond to ten years")
	}
	return time.Duration(new(big.Int).Quo(total.Num(), total.Denom()).Int64()), nil
}

func (s *scanner) isAtLoneM() bool {
	s.skipSpace()
	ahead := *s
	return strings.HasPrefix(s.rest, "M") && ahead.take("m")
}

func (s *scanner) unit() time.Duration {
	for _, unit := range periodUnits {
		if s.take(unit.names...) {
			return unit.length
		}
	}
	return 0
}

func (s *scanner) calendar(n int) (Limit, error) {
	var limit func(int, string) Limit
	switch {
	case s.take("day"):
		limit = CalendarDay
	case s.take("week"):
		limit = CalendarWeek
	case s.take("month"):
		limit = CalendarMonth
	default:
		return Limit{}, s.wants(`"day", "week" or "month" after "calendar"`)
	}
	zone, err := s.zone()
	return limit(n, zone), err
}

func (s *scanner) billingMonth(n int) (Limit, error) {
	const wanted = `a day from 1 to 31, as in "1000/billing month day 31 at 09:30 UTC"`
	s.take("from", "on")
	s.take("day")
	before := *s
	date, err := s.count(wanted)
	if err != nil || date < 1 || date > 31 {
		return Limit{}, before.wants(wanted)
	}
	var clock time.Duration
	if s.take("at") {
		before = *s
		var ok bool
		clock, ok = parseClock(s.span("0123456789:"))
		if !ok {
			return Limit{}, before.wants(`a time from 00:00 to 23:59:59`)
		}
	}
	zone, err := s.zone()
	if err != nil {
		return Limit{}, err
	}
	location, err := billingLocation(zone)
	if err != nil {
		return Limit{}, err
	}
	// Any anchor gives the zone's kind, but no one month has every time in every zone.
	l := BillingMonth(n, time.Unix(0, 0).In(location))
	l.own = int64(time.Duration(date-1)*day + clock)
	return l, nil
}

// parseClock reads "9", "09:30" or "09:30:15".
func parseClock(text string) (time.Duration, bool) {
	for _, layout := range []string{"15", "15:04", time.TimeOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.Sub(t.Truncate(day)), true
		}
	}
	return 0, false
}

// billingLocation reads a zone's name, or an offset such as "UTC+05:30".
func billingLocation(zone string) (*time.Location, error) {
	offset := strings.TrimPrefix(strings.ToUpper(zone), "UTC")
	for sign, east := range map[string]int{"+": 1, "-": -1} {
		if text, signed := strings.CutPrefix(offset, sign); signed {
			if clock, ok := parseClock(text); ok {
				return time.FixedZone("", east*int(clock/time.Second)), nil
			}
		}
	}
	k := calendar(AlgorithmBillingMonth, zone)
	return k.location, k.err
}

// zone reads a zone's name, and mends its letter case if that makes it one.
func (s *scanner) zone() (string, error) {
	s.take("in")
	s.skipSpace()
	end := strings.IndexFunc(s.rest+" ", isLimitSpace)
	if end == 0 {
		return "", s.wants(`a time zone, such as "UTC" or "Europe/Berlin"`)
	}
	zone := s.rest[:end]
	s.rest = s.rest[end:]
	previous := '/'
	capitalized := strings.Map(func(r rune) rune {
		startsWord := !unicode.IsLetter(previous)
		previous = r
		if startsWord {
			return unicode.ToUpper(r)
		}
		return unicode.ToLower(r)
	}, zone)
	for _, name := range []string{zone, capitalized, strings.ToUpper(zone)} {
		if calendar(AlgorithmCalendarDay, name).err == nil {
			return name, nil
		}
	}
	return zone, nil
}

package core

import (
	"log/slog"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle/core/clientip"
	"github.com/throttle/throttle/core/internal/setting"
	"github.com/throttle/throttle/stores"
)

// Config describes a [Limiter]. Only Rules is required. [New] checks and copies it.
type Config struct {
	// Name is the logical action, such as "login". It is required with a Store,
	// where limiters of equal names share their counters, and with Observers or
	// a Challenge.
	Name  string
	Rules []Rule

	// Store keeps the counts. Nil means a private store in memory.
	Store stores.Store
	// Outage says what happens while a shared Store is down.
	Outage Outage
	// StoreTimeout is how long a shared Store's server gets to answer. The
	// default is 250 ms.
	StoreTimeout time.Duration
	// FallbackMaxBytes caps the memory that this process keeps to go on from while
	// a shared Store is down. The default is 128 MiB. All limiters on one Store
	// share that memory, so set it on one of them, before traffic starts.
	FallbackMaxBytes int64
	// Secret, of 16 bytes or more, keys the digests that a shared Store holds.
	// Without it, whoever reads the store can try every address or phone number.
	// All instances need the same one, and changing it starts all counts afresh.
	Secret string

	// Proxies says whose forwarding header to believe. By default, nobody's.
	Proxies Proxies
	// Exempt lists the CIDRs or addresses of clients that are never limited.
	Exempt []string
	// Skip lets a request pass uncounted when it returns true. See [IsPreflight].
	Skip func(Request) bool
	// MaxBodyBytes is the largest body that a [Field] key or [Request.Body] reads.
	// A larger one gets 413. The default is 1 MiB.
	MaxBodyBytes int64

	// Queue lets a request that is over its limit wait for room.
	Queue Queue

	// Headers picks the quota headers. The default is X-RateLimit-*.
	Headers Headers
	// ProblemType replaces the "type" URI in the body of a 429.
	ProblemType string
	// WriteProblem, if set, writes the status and body of every answer that the
	// limiter gives in the handler's place: 429, and also 400, 413, 415, 500 and
	// 503. The quota headers, Retry-After and Cache-Control are already set.
	WriteProblem func(http.ResponseWriter, Request, *Problem)
	// AttachDecision lets handlers call [Limiter.Decision]. It costs allocations.
	AttachDecision bool

	// Logger hears of outages and mistakes. Nil means slog.Default().
	Logger *slog.Logger
	// Observers hear of every decision. See packages prommetrics and admin.
	Observers []Observer
}

// Proxies describes the proxies between clients and this server.
type Proxies = clientip.Proxies

// Outage says what a limiter does while its shared store is down.
type Outage uint8

const (
	// OutageFallBack has each instance go on from what the store last told it,
	// and send what it admitted when the store is back.
	OutageFallBack Outage = iota
	// OutageRefuse answers 503.
	OutageRefuse
	// OutageAdmit lets every request pass, without quota headers.
	OutageAdmit
)

// Headers is a choice of quota headers. A refusal always has Retry-After.
type Headers uint8

const (
	// HeadersXRateLimit is X-RateLimit-Limit, -Remaining and -Reset.
	HeadersXRateLimit Headers = iota
	// HeadersIETF is the RateLimit and RateLimit-Policy fields of the IETF's draft.
	HeadersIETF
	// HeadersBoth is both families.
	HeadersBoth
	// HeadersNone is no quota headers.
	HeadersNone
)

// Validate returns the error that [New] would, but makes no limiter and calls no
// store or observer. Use it to check several Configs before updating any limiter.
func (c Config) Validate() error {
	_, err := newRuleSet(c)
	return err
}

// validate checks what no constructor called by New does.
func (c *Config) validate() error {
	const leastSecret = 16
	needsName := c.Store != nil || len(c.Observers) > 0 || slices.ContainsFunc(c.Rules, hasChallenge)
	switch {
	case len(c.Rules) == 0:
		return setting.Errorf("Rules", "there are none; add one, such as {Limit: core.SlidingWindow(60, time.Minute)}")
	case c.Name == "" && needsName:
		return setting.Errorf("Name",
			`it is required with a Store, Observers or a Challenge; name the action, such as "login"`)
	case !isPlainName(c.Name):
		return setting.Errorf("Name", "%q won't do; %s", c.Name, plainNameMend)
	case c.Outage > OutageAdmit:
		return setting.Errorf("Outage", "%d is unknown; use OutageFallBack, OutageRefuse or OutageAdmit", c.Outage)
	case c.Headers > HeadersNone:
		return setting.Errorf("Headers",
			"%d is unknown; use HeadersXRateLimit, HeadersIETF, HeadersBoth or HeadersNone", c.Headers)
	case c.StoreTimeout < time.Millisecond:
		return setting.Errorf("StoreTimeout",
			"%v is too short; use a millisecond or more, such as 250*time.Millisecond", c.StoreTimeout)
	case c.Secret != "" && len(c.Secret) < leastSecret:
		return setting.Errorf("Secret", "it has %d bytes; use at least %d random ones", len(c.Secret), leastSecret)
	case c.FallbackMaxBytes < 0:
		return setting.Errorf("FallbackMaxBytes", "%d is negative; leave it 0 for 128 MiB", c.FallbackMaxBytes)
	case c.MaxBodyBytes < 0:
		return setting.Errorf("MaxBodyBytes", "%d is negative; leave it 0 for 1 MiB", c.MaxBodyBytes)
	case isNilPointer(c.Store):
		return setting.Errorf("Store",
			"it is a nil %T; make the store first, or leave the field out for memory", c.Store)
	case slices.Contains(c.Observers, nil) || slices.ContainsFunc(c.Observers, isNilPointer[Observer]):
		return setting.Errorf("Observers", "one is nil; leave it out")
	}
	if _, err := url.Parse(c.ProblemType); err != nil {
		return setting.Errorf("ProblemType", "%w; use a URI, such as that of your own documentation", err)
	}
	if err := c.validateRules(); err != nil {
		return err
	}
	return setting.In("Queue", c.Queue.validate(c.Rules, c.Proxies))
}

func (c *Config) validateRules() error {
	named := make(map[string]bool, len(c.Rules))
	for i := range c.Rules {
		r := &c.Rules[i]
		err := r.validate(c.Rules[:i], c.Proxies)
		if named[r.Name] {
			err = setting.Errorf("Name", "an earlier rule is also called %q; give each rule its own Name", r.Name)
		}
		if err != nil {
			return setting.InItem("Rules", i, err)
		}
		named[r.Name] = true
	}
	return nil
}

// isNilPointer finds an interface that isn't nil, but would panic on its first use.
func isNilPointer[T any](value T) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}

const plainNameMend = `use up to 64 printable ASCII characters, without " or \`

// isPlainName reports whether name can stand in quotes in a header as it is.
func isPlainName(name string) bool {
	needsEscape := func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }
	return len(name) <= 64 && !strings.ContainsFunc(name, needsEscape)
}

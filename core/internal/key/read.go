package key

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"net/netip"

	"github.com/throttle/throttle/core/internal/field"
	"github.com/throttle/throttle/core/internal/forwarding"
)

// ErrSkipped means that a key's rule doesn't apply to a request or to some texts.
var ErrSkipped = errors.New("the rule doesn't apply")

// A Reader reads the keys of one request at a time. It keeps its memory from one
// request to the next, so that it allocates nothing.
type Reader struct {
	// bytes has the request's keys, end to end.
	bytes []byte
	// origin is worked out when it is first needed.
	origin    forwarding.Origin
	hasOrigin bool
	last      lastSpelled
	// serial numbers the requests, for those that the proxies' watch samples.
	serial uint64
}

// NewReader returns a Reader that is ready for its first request.
func NewReader() Reader { return Reader{serial: rand.Uint64()} }

// Reset readies the Reader for another request. The Bytes that it has returned are then void.
func (rd *Reader) Reset() {
	rd.bytes = rd.bytes[:0]
	rd.hasOrigin = false
	if rd.last.spellings != nil {
		rd.last = lastSpelled{}
	}
}

// IsLarge reports whether the Reader has read a key too long to keep in memory.
func (rd *Reader) IsLarge() bool { return cap(rd.bytes) > 4<<10 }

// Origin returns where req came from. Req must have Settings.
func (rd *Reader) Origin(req *Request) *forwarding.Origin {
	if !rd.hasOrigin {
		rd.findOrigin(req)
	}
	return &rd.origin
}

// Client returns the address that req counts under.
func (rd *Reader) Client(req *Request) netip.Addr { return rd.Origin(req).Client() }

func (rd *Reader) findOrigin(req *Request) {
	settings := req.settings
	rd.origin = settings.Proxies.Origin(req.http)
	rd.hasOrigin = true
	rd.serial++
	if !settings.Watch.Wants(rd.serial) {
		return
	}
	if warning := settings.Watch.Inspect(req.http, rd.origin); warning != "" {
		settings.Logger().Warn("throttle: " + warning)
	}
}

// Read returns what req has for parts. If the address stands in for a part that the
// server itself should have supplied, that part is suspect. An error that is the
// client's fault is a [*field.Error].
func (rd *Reader) Read(parts []Part, req *Request) (key Bytes, suspect *Part, err error) {
	start := len(rd.bytes)
	for i := range parts {
		p := &parts[i]
		if p.Kind == Address {
			client := rd.Client(req)
			if p.onlyIPv6 && !client.Is6() {
				return nil, nil, ErrSkipped
			}
			rd.bytes = appendAddress(rd.bytes, tagAddress, client, p.V4, p.V6)
			continue
		}
		text, err := p.text(req, &rd.last)
		switch {
		case err != nil:
			return nil, nil, err
		case text != "":
			rd.bytes = appendText(rd.bytes, text)
		case p.IsIdentity():
			return nil, nil, p.missingIdentity(req.http)
		default:
			rd.bytes = appendMissing(rd.bytes, rd.Client(req))
			if p.Kind == Value || p.Kind == Route {
				suspect = p
			}
		}
	}
	return rd.bytes[start:], suspect, nil
}

// ReadMissing returns the key of a request that lacks a key's one text.
func (rd *Reader) ReadMissing(req *Request) Bytes {
	start := len(rd.bytes)
	rd.bytes = appendMissing(rd.bytes, rd.Client(req))
	return rd.bytes[start:]
}

// missingIdentity skips a request that tries no account, and refuses any other.
func (p *Part) missingIdentity(r *http.Request) error {
	if p.Kind == BasicAuth || onlyLooks(r) {
		return ErrSkipped
	}
	const detail = "The request doesn't name the account that it is for."
	if p.place() == "" {
		return badRequest(detail)
	}
	return badRequest(detail+" %s is missing or empty.", p.Label())
}

// onlyLooks reports whether r is of a kind that views a page.
func onlyLooks(r *http.Request) bool {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		return field.HasNoBody(r)
	}
	return false
}

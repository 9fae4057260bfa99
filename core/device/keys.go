package device

import (
	"context"
	"crypto/hmac"
	"errors"
	"net/http"
	"runtime"
	"strings"
	"weak"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/internal/key"
)

// Keys divide the attempts at an account, for rules of your own. An attempt counts
// under Unknown, or else under both Device and AllDevices.
type Keys struct {
	// Unknown is the account's key, whose rule skips the account's known devices.
	Unknown core.Key
	// Device counts each known device of an account apart.
	Device core.Key
	// AllDevices counts an account's known devices together. It starts afresh with
	// a new stamp, so revoked cookies leave no count behind.
	AllDevices core.Key
}

// Keys returns the keys for an account such as ident.Username(core.Field("username")).
// A core.Join fails core.New, since a cookie is bound to one name.
func (d *Devices) Keys(account core.Key) Keys {
	k := key.Key(account)
	err := k.Err()
	if err == nil && (len(k.Parts()) != 1 || !k.IsIdentity()) {
		err = errors.New(`known devices need a key that is one name, such as ident.Username(core.Field("username")); ` +
			"for names within tenants, make one core.Identity of both")
	}
	if err != nil {
		invalid := core.Key(key.Invalid(err))
		return Keys{invalid, invalid, invalid}
	}
	name := k.Parts()[0]
	// The names are taken as they were sent, since the key's own spelling merges some.
	recognize := func(req key.Request) verdict {
		names, err := name.Sent(req)
		if err != nil {
			return verdict{err: err}
		}
		return d.recognize(req.HTTP(), names)
	}
	nameIf := func(known bool) key.Part {
		part := name
		part.If = func(req key.Request) (bool, error) {
			v := recognize(req)
			return v.known == known, v.err
		}
		return part
	}
	device := key.FuncPart(key.Device, "Device", func(req key.Request) (string, error) {
		v := recognize(req)
		return encoding.EncodeToString(v.token.ID[:]), v.err
	})
	// The account's key merges names such as admin and ádmin, which the group keeps apart.
	all := key.FuncPart(key.Device, "Devices", func(req key.Request) (string, error) {
		v := recognize(req)
		return encoding.EncodeToString(v.token.Group[:]), v.err
	})
	return Keys{
		Unknown:    core.Key(key.New(nameIf(false))),
		Device:     core.Key(key.New(nameIf(true), device)),
		AllDevices: core.Key(key.New(nameIf(true), all)),
	}
}

// A question is whether a request comes from a known device of an account.
type question struct {
	request weak.Pointer[http.Request]
	owner   account
	cookies string
}

type verdict struct {
	token token
	known bool
	err   error
}

// recognize gives all of a request's rules one verdict. If the time or the stamp
// could change between them, an attempt might count as neither known nor unknown.
func (d *Devices) recognize(r *http.Request, names []string) verdict {
	cookies := r.CookiesNamed(d.options.CookieName)
	if len(cookies) == 0 {
		return verdict{}
	}
	owner, ok := d.soleAccount(names)
	if !ok {
		return verdict{}
	}
	values := make([]string, len(cookies))
	for i, cookie := range cookies {
		values[i] = cookie.Value
	}
	q := question{weak.Make(r), owner, strings.Join(values, ";")}
	if v, asked := d.verdicts.Load(q); asked {
		return v.(verdict)
	}
	v := d.judge(r.Context(), owner, tokensIn(cookies...))
	d.verdicts.Store(q, v)
	runtime.AddCleanup(r, func(q question) { d.verdicts.Delete(q) }, q)
	return v
}

// judge goes by the newest of the tokens that were signed for owner.
func (d *Devices) judge(ctx context.Context, owner account, tokens []token) (v verdict) {
	var secret string
	for _, t := range tokens {
		if t.Expires <= v.token.Expires {
			continue // spares the signatures of the older ones
		}
		if signer := d.signer(t, owner); signer != "" {
			v.token, secret = t, signer
		}
	}
	if secret != "" && !v.token.expired() {
		var stamp string
		stamp, v.err = d.stamp(ctx, owner)
		want := group(secret, owner, stamp)
		v.known = v.err == nil && hmac.Equal(v.token.Group[:], want[:])
	}
	return v
}

// soleAccount is not ok if the names differ, since the handler may read any of
// them. More than a few aren't worth normalizing.
func (d *Devices) soleAccount(names []string) (account, bool) {
	const mostNames = 4
	if len(names) == 0 || len(names) > mostNames {
		return account{}, false
	}
	first, ok := d.account(names[0])
	for _, name := range names[1:] {
		other, _ := d.account(name)
		ok = ok && other.exact == first.exact
	}
	return first, ok
}

package core

import (
	"context"
	"errors"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/throttle/throttle/core/internal/reply"
)

// A Pass is what an adapter must do around the handler of an admitted request:
// hand on Request, defer Release, Report the status if WantsStatus, pass a hijacked
// connection through Hijacked if WantsConn, and RestoreHeaders if WantsHeaders.
type Pass struct {
	original, request *http.Request
	decision          Decision
	admission         admission
	headers           *reply.Saved
	// status is one that was reported, and waits to share Release's call to the store.
	status atomic.Int32
	// users counts the handler and the connection that it hijacked. The last frees the slots.
	users    atomic.Int32
	released atomic.Bool
	// isRPC says that a status of 200 may be a failure.
	isRPC bool
}

// newPass returns nil if nothing is left to do around the handler, which is the usual case.
func newPass(w http.ResponseWriter, r *http.Request, cs *checks, v *verdict) *Pass {
	expectsContinue := r.ContentLength != 0 && r.Header["Expect"] != nil
	attach := cs.set.AttachDecision // also without charges, so that Settle finds a decision
	if !cs.amendable && !attach && !expectsContinue {
		return nil
	}
	p := &Pass{original: r, request: r}
	p.users.Store(1)
	p.isRPC = cs.set.refundsByStatus && slices.ContainsFunc(r.Header["Content-Type"], isRPCType)
	p.admission.begin(r.Context(), cs, v)
	if attach {
		p.decision = Decision{Allowed: true, Quotas: quotasOf(cs, v), admission: &p.admission}
		p.request = r.WithContext(context.WithValue(r.Context(), decisionKey{cs.set.limiter}, p))
	}
	if expectsContinue {
		p.headers = reply.Save(w.Header())
	}
	return p
}

// isRPCType reports whether a request of this type has its failures answered with 200.
func isRPCType(contentType string) bool {
	contentType = strings.ToLower(strings.TrimSpace(contentType))
	return strings.HasPrefix(contentType, "application/grpc") || strings.HasPrefix(contentType, "application/connect+")
}

// Request returns the request to hand on in place of the original.
func (p *Pass) Request() *http.Request { return p.request }

// Release frees the request's Concurrent slots, unless a hijacked connection is
// still open. Call it when the handler has ended, also by a panic.
func (p *Pass) Release() {
	if p.released.Swap(true) {
		return
	}
	defer p.admission.end()
	// net/http removes an upload's temporary files only from the request that it made.
	if p.request != p.original && p.original.MultipartForm == nil {
		p.original.MultipartForm = p.request.MultipartForm
	}
	p.giveBack(int(p.status.Swap(0)), p.users.Add(-1) == 0)
}

// WantsStatus reports whether a refund depends on the response's status.
func (p *Pass) WantsStatus() bool {
	return p.admission.set.refundsByStatus
}

// ReportPanic is Report for a handler that panicked after sending the given
// status, or 0 for none. That counts as 500, unless the client had its status and
// hung up: a proxy panics then, and any client could have its answers refunded.
func (p *Pass) ReportPanic(sent int) {
	if sent == 0 || p.original.Context().Err() == nil {
		sent = http.StatusInternalServerError
	}
	p.Report(sent)
}

// Report gives the status that the client really gets. Call it once. If it is
// never called, nothing is refunded.
func (p *Pass) Report(status int) {
	if p.isRPC && status == http.StatusOK {
		return
	}
	if p.admission.holdsSlots.Load() {
		p.status.Store(int32(status))
		if !p.released.Load() {
			return
		}
		status = int(p.status.Swap(0))
	}
	p.giveBack(status, false)
}

// giveBack refunds nothing for a status of 0. A failure is logged as an outage.
func (p *Pass) giveBack(status int, release bool) {
	if status == 0 && !p.admission.holdsSlots.Load() {
		return
	}
	refunds := func(r *rule) bool { return status != 0 && r.RefundIf != nil && r.RefundIf(status) }
	_ = p.admission.giveBack(refunds, release)
}

// WantsHeaders reports whether the request expects a 100 Continue. After passing
// one on, httputil.ReverseProxy clears the response's headers.
func (p *Pass) WantsHeaders() bool { return p.headers != nil }

// RestoreHeaders puts the quota headers back into h if they are gone. Call it just
// before the final status is written.
func (p *Pass) RestoreHeaders(h http.Header) {
	if p.headers != nil {
		p.headers.Restore(h)
	}
}

// WantsConn reports whether the request holds Concurrent slots, which a hijacked
// connection would keep.
func (p *Pass) WantsConn() bool { return p.original.ProtoMajor == 1 && p.admission.holdsSlots.Load() }

// Hijacked returns the connection to give to a handler that has hijacked conn.
// The request's slots are then held until that is closed too.
func (p *Pass) Hijacked(conn net.Conn) net.Conn {
	p.users.Add(1)
	var closed atomic.Bool
	c := &heldConn{Conn: conn, done: func() {
		if !closed.Swap(true) && p.users.Add(-1) == 0 {
			p.giveBack(0, true)
		}
	}}
	// Go closes a socket that is dropped, and its slots must not be renewed for ever.
	runtime.AddCleanup(c, func(done func()) { go done() }, c.done)
	return c
}

type heldConn struct {
	net.Conn
	done func()
}

func (c *heldConn) Close() error {
	defer c.done()
	return c.Conn.Close()
}

// CloseWrite is how httputil.ReverseProxy passes on the end of a stream.
func (c *heldConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// NetConn returns the server's own connection, as a tls.Conn's does.
func (c *heldConn) NetConn() net.Conn { return c.Conn }

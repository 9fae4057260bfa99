package conformance_test

import (
	"cmp"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/conformance"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/adapter"
)

type fault string

const (
	none            fault = "none"
	runsOn          fault = "does not stop the chain"
	believesHeader  fault = "believes X-Forwarded-For"
	wrongStatus     fault = "reports the wrong status"
	forgetsRelease  fault = "forgets Release"
	rawPath         fault = "uses the raw path as route"
	dropsRequest    fault = "hands on the original request"
	hidesFlusher    fault = "hides the Flusher"
	ignoresHijack   fault = "ignores a hijack"
	faultInVariable       = "THROTTLE_TEST_FAULT"
)

// middleware is an adapter for one handler of a ServeMux, right but for f.
func (f fault) middleware(limiter *core.Limiter) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if claimed := r.Header.Get("X-Forwarded-For"); f == believesHeader && claimed != "" {
				r.RemoteAddr = net.JoinHostPort(claimed, "1")
			}
			if f == rawPath {
				r.Pattern = r.URL.Path
			}
			switch pass, ok := limiter.Admit(w, core.NewRequest(r, nil, nil)); {
			case pass != nil:
				f.serve(w, r, pass, next)
			case ok || f == runsOn:
				next.ServeHTTP(w, r)
			}
		})
	}
}

func (f fault) serve(w http.ResponseWriter, r *http.Request, pass *core.Pass, next http.Handler) {
	if f != forgetsRelease {
		defer pass.Release()
	}
	if f != dropsRequest {
		r = pass.Request()
	}
	if f != ignoresHijack {
		w = adapter.Watch(w, pass)
	}
	if f == hidesFlusher {
		w = struct{ http.ResponseWriter }{w}
	}
	status, report := 0, pass.ReportPanic
	defer func() { report(status) }()
	if f != wrongStatus {
		w = adapter.WatchStatus(w, func(written int) { status = written })
	}
	next.ServeHTTP(w, r)
	status, report = cmp.Or(status, http.StatusOK), pass.Report
}

func (f fault) build(app conformance.App) http.Handler {
	handle := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := app.Handle(w, r); err != nil {
			app.WriteError(w, err)
		}
	})
	global := f.middleware(app.Global)
	mux := http.NewServeMux()
	mux.Handle("/", global(http.NotFoundHandler()))
	mux.Handle("/notes", global(handle))
	mux.Handle("/items/{id}", global(handle))
	mux.Handle("/group/items/{id}", global(f.middleware(app.Group)(handle)))
	mux.Handle("/route/{id}", global(f.middleware(app.Route)(handle)))
	return mux
}

// TestOwnAdapter passes, unless the environment names a fault.
func TestOwnAdapter(t *testing.T) {
	f := none
	if name, ok := os.LookupEnv(faultInVariable); ok {
		f = fault(name)
	}
	conformance.Run(t, f.build)
}

func TestBrokenAdaptersAreCaught(t *testing.T) {
	for f, want := range map[fault]struct{ scenario, rule string }{
		runsOn:         {"the request past the limit is refused", "the handler must not run after a refusal"},
		believesHeader: {"forwarding headers from strangers are ignored", "whatever headers it sends"},
		wrongStatus:    {"RefundIf sees the status that the client gets", "the status that the client gets must be reported"},
		forgetsRelease: {"a slot is released however the handler ends", "a slot must be released"},
		rawPath:        {"Route is the pattern", "never the raw path"},
		dropsRequest:   {"the handler can read each limiter's decision", "must be given Pass.Request"},
		ignoresHijack:  {"a hijacked connection keeps its slot", "until the connection is closed"},
		hidesFlusher:   {"a stream is flushed and settled at its end", "must stay an http.Flusher"},
	} {
		t.Run(string(f), func(t *testing.T) {
			// A failure can't be taken back, so it happens in a process of its own.
			name := "TestOwnAdapter/" + strings.ReplaceAll(want.scenario, " ", "_")
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", name, "-test.timeout", "2m")
			child.Env = append(os.Environ(), faultInVariable+"="+string(f))
			output, err := child.CombinedOutput()
			require.Error(t, err, "%s", output)
			assert.Contains(t, string(output), "--- FAIL: "+name)
			assert.Contains(t, string(output), want.rule)
			assert.NotContains(t, string(output), "panic:")
		})
	}
}

package libraries

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c" //nolint:staticcheck // deprecated, but many gRPC servers still use it
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
)

const (
	loginProcedure  = "/acme.v1.Auth/Login"
	logoutProcedure = "/acme.v1.Auth/Logout"
	searchProcedure = "/acme.v1.Notes/Search"
	watchProcedure  = "/acme.v1.Notes/Watch"
)

type rpcText = wrapperspb.StringValue

var (
	protocols = map[string]connect.ClientOption{
		"Connect":  connect.WithClientOptions(),
		"gRPC":     connect.WithGRPC(),
		"gRPC-Web": connect.WithGRPCWeb(),
	}
	readOnly = connect.WithIdempotency(connect.IdempotencyNoSideEffects)
)

// An rpcApp has two services, each mounted under its prefix as generated code does.
type rpcApp struct {
	mux     *http.ServeMux
	reached atomic.Int32
	url     string
	client  *http.Client
}

func newRPCApp() *rpcApp {
	a := &rpcApp{mux: http.NewServeMux()}
	unary := func(_ context.Context, r *connect.Request[rpcText]) (*connect.Response[rpcText], error) {
		a.reached.Add(1)
		if r.Msg.GetValue() == "wrong" {
			return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("wrong password"))
		}
		return connect.NewResponse(r.Msg), nil
	}
	watch := func(ctx context.Context, r *connect.Request[rpcText], stream *connect.ServerStream[rpcText]) error {
		err := stream.Send(r.Msg)
		<-ctx.Done()
		return err
	}
	handlers := map[string]http.Handler{
		loginProcedure:  connect.NewUnaryHandler(loginProcedure, unary),
		logoutProcedure: connect.NewUnaryHandler(logoutProcedure, unary),
		searchProcedure: connect.NewUnaryHandler(searchProcedure, unary, readOnly),
		watchProcedure:  connect.NewServerStreamHandler(watchProcedure, watch),
	}
	for _, prefix := range []string{"/acme.v1.Auth/", "/acme.v1.Notes/"} {
		a.mux.HandleFunc(prefix, func(w http.ResponseWriter, r *http.Request) { handlers[r.URL.Path].ServeHTTP(w, r) })
	}
	return a
}

// serve starts server on a free port, for a client that speaks HTTP/2 without TLS.
func (a *rpcApp) serve(t *testing.T, server *http.Server) {
	running := httptest.NewUnstartedServer(nil)
	running.Config = server
	running.Start()
	t.Cleanup(running.Close)
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	a.url = running.URL
	a.client = &http.Client{Transport: transport}
}

// startConnectRecipe runs the recipe. Any rules given take the place of its own.
func startConnectRecipe(t *testing.T, rules ...core.Rule) *rpcApp {
	app := newRPCApp()
	server, limiter, rpcError := connectRecipe(nil, app.mux)
	if rules != nil {
		require.NoError(t, limiter.Update(core.Config{WriteProblem: rpcError, Rules: rules}))
	}
	app.serve(t, server)
	return app
}

func (a *rpcApp) call(t *testing.T, procedure, text string, options ...connect.ClientOption) error {
	client := connect.NewClient[rpcText, rpcText](a.client, a.url+procedure, options...)
	_, err := client.CallUnary(t.Context(), connect.NewRequest(wrapperspb.String(text)))
	return err
}

// codes calls n times, and counts the answers by code.
func (a *rpcApp) codes(t *testing.T, n int, procedure, text string, options ...connect.ClientOption) map[string]int {
	counts := map[string]int{}
	for range n {
		if err := a.call(t, procedure, text, options...); err != nil {
			counts[connect.CodeOf(err).String()]++
		} else {
			counts["ok"]++
		}
	}
	return counts
}

func TestConnectRecipeLimitsEachProcedure(t *testing.T) {
	for name, protocol := range protocols {
		t.Run(name, func(t *testing.T) {
			app := startConnectRecipe(t)
			assert.Equal(t, map[string]int{"ok": 5, "resource_exhausted": 1},
				app.codes(t, 6, loginProcedure, "", protocol))
			assert.Equal(t, map[string]int{"ok": 6}, app.codes(t, 6, logoutProcedure, "", protocol))
			assert.Equal(t, map[string]int{"ok": 20, "resource_exhausted": 1},
				app.codes(t, 21, searchProcedure, "", protocol, readOnly, connect.WithHTTPGet()))
			assert.EqualValues(t, 31, app.reached.Load())

			var refusal *connect.Error
			require.ErrorAs(t, app.call(t, loginProcedure, "", protocol), &refusal)
			assert.Contains(t, refusal.Message(), "is used up")
			assert.NotEmpty(t, refusal.Meta().Get("Retry-After"))
		})
	}
}

func TestConnectRecipeGivesEachProblemItsCode(t *testing.T) {
	failing := func(err error) core.Rule {
		cost := func(core.Request) (int, error) { return 0, err }
		return core.Rule{Limit: core.SlidingWindow(9, time.Hour), Cost: cost}
	}
	for code, rule := range map[string]core.Rule{
		"invalid_argument": failing(core.BadRequest("No.")),
		"internal":         failing(errors.New("broken")),
		"unavailable":      {Key: core.Global(), Limit: core.SlidingWindow(0, time.Hour), Overload: true},
	} {
		app := startConnectRecipe(t, rule)
		for name, protocol := range protocols {
			assert.Equal(t, map[string]int{code: 1}, app.codes(t, 1, loginProcedure, "", protocol), name)
		}
	}
}

func TestConnectRecipeRefusesAStream(t *testing.T) {
	for name, protocol := range protocols {
		t.Run(name, func(t *testing.T) {
			app := startConnectRecipe(t, core.Rule{Routes: []string{watchProcedure}, Limit: core.Concurrent(1)})
			client := connect.NewClient[rpcText, rpcText](app.client, app.url+watchProcedure, protocol)
			watch := func() error { // a stream stays open until the test ends
				stream, err := client.CallServerStream(t.Context(), connect.NewRequest(wrapperspb.String("")))
				require.NoError(t, err)
				t.Cleanup(func() { stream.Close() })
				stream.Receive()
				return stream.Err()
			}
			require.NoError(t, watch())
			assert.Equal(t, connect.CodeResourceExhausted, connect.CodeOf(watch()))
		})
	}
}

func TestConnectFailuresAreNotRefunded(t *testing.T) {
	rule := core.Rule{
		Routes:   []string{"POST " + loginProcedure},
		Limit:    core.SlidingWindow(5, time.Hour),
		RefundIf: func(status int) bool { return status == http.StatusOK },
	}
	for name, protocol := range protocols {
		app := startConnectRecipe(t, rule)
		want := map[string]int{"unauthenticated": 5, "resource_exhausted": 45}
		assert.Equal(t, want, app.codes(t, 50, loginProcedure, "wrong", protocol), name)
		assert.EqualValues(t, 5, app.reached.Load(), name)
	}
}

// logLines is a log that a server can write while a test reads it.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestLimiterBelongsInsideH2C(t *testing.T) {
	type middleware = func(http.Handler) http.Handler
	upgrade := func(next http.Handler) http.Handler {
		return h2c.NewHandler(next, new(http2.Server)) //nolint:staticcheck // see the import
	}
	run := func(mount func(limit middleware, mux http.Handler) http.Handler) (map[string]int, logLines) {
		logged := make(logLines, 100)
		limiter := core.MustNew(core.Config{
			Logger: slog.New(slog.NewTextHandler(logged, nil)),
			Rules:  []core.Rule{{Routes: []string{"POST " + loginProcedure}, Limit: core.SlidingWindow(2, time.Hour)}},
		})
		app := newRPCApp()
		app.serve(t, &http.Server{Handler: mount(chithrottle.Middleware(limiter), app.mux)})
		return app.codes(t, 3, loginProcedure, "", connect.WithGRPC()), logged
	}

	codes, logged := run(func(limit middleware, mux http.Handler) http.Handler { return limit(upgrade(mux)) })
	assert.Equal(t, map[string]int{"ok": 3}, codes)
	require.Len(t, logged, 1)
	assert.Contains(t, <-logged, "mount the limiter inside")

	codes, logged = run(func(limit middleware, mux http.Handler) http.Handler { return upgrade(limit(mux)) })
	assert.Equal(t, map[string]int{"ok": 2, "unavailable": 1}, codes, "without WriteProblem")
	assert.Empty(t, logged)
}

package libraries

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
)

// Each function below is a block of the manual and a return. What the block marks as "yours" is a parameter.
func TestRecipesAreTheManuals(t *testing.T) {
	find := func(file, pattern string) string {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		match := regexp.MustCompile("(?ms)" + pattern).FindSubmatch(text)
		require.NotNil(t, match, "%s lacks %s", file, pattern)
		return string(match[1])
	}
	yours := regexp.MustCompile(`(?m)^var .* // yours.*\n`)
	indent := regexp.MustCompile(`(?m)^\t`)
	for heading, function := range map[string]string{
		"Huma":                        "humaRecipe",
		"gRPC and Connect":            "connectRecipe",
		"Health checks":               "healthRecipe",
		"In front of a reverse proxy": "proxyRecipe",
	} {
		block := find("../../docs/recipes.md", "^## "+heading+"$.*?^```go\n(.*?)^```")
		body := find("recipes_test.go", `^func `+function+`\(.*?\{\n(.*?)^\treturn `)
		assert.Equal(t, yours.ReplaceAllString(block, ""), indent.ReplaceAllString(body, ""), heading)
	}
}

func humaRecipe(
	store stores.Store, mux *http.ServeMux, authenticate func(huma.Context, func(huma.Context)),
) (http.Handler, huma.API, *core.Limiter) {
	edge := core.PerIP(600, time.Minute)
	users := core.MustNew(core.Config{Name: "users", Store: store, Rules: []core.Rule{
		{Name: "user", Key: core.Value("user_id"), Limit: core.SlidingWindow(100, time.Minute)},
		{Name: "jobs", Routes: []string{"POST /exports/{id}"}, Key: core.Value("user_id"), Limit: core.Concurrent(1)},
	}})
	limit := func(ctx huma.Context, next func(huma.Context)) {
		r, w := humago.Unwrap(ctx)
		r = r.WithContext(ctx.Context())
		defer func() { // net/http removes an upload's files only from the request that it made
			if r.MultipartForm != nil {
				_ = r.MultipartForm.RemoveAll()
			}
		}()
		chithrottle.Middleware(users)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next(humago.NewContext(ctx.Operation(), r, w))
		})).ServeHTTP(w, r)
	}

	api := humago.New(mux, huma.DefaultConfig("Notes", "1.0.0"))
	api.UseMiddleware(authenticate, limit) // before you register any operation
	app := chithrottle.Middleware(edge)(mux)
	return app, api, users
}

func connectRecipe(
	store stores.Store, mux *http.ServeMux,
) (*http.Server, *core.Limiter, func(http.ResponseWriter, core.Request, *core.Problem)) {
	errorWriter := connect.NewErrorWriter() // with the same options as your handlers
	rpcError := func(w http.ResponseWriter, r core.Request, problem *core.Problem) {
		code := connect.CodeInvalidArgument
		switch problem.Status {
		case http.StatusTooManyRequests:
			code = connect.CodeResourceExhausted
		case http.StatusServiceUnavailable:
			code = connect.CodeUnavailable
		case http.StatusInternalServerError:
			code = connect.CodeInternal
		}
		_ = errorWriter.Write(w, r.HTTP(), connect.NewError(code, problem))
	}
	calls := core.MustNew(core.Config{Name: "rpc", Store: store, WriteProblem: rpcError, Rules: []core.Rule{
		{Name: "address", Limit: core.SlidingWindow(600, time.Minute)},
		{Name: "login", Routes: []string{"POST /acme.v1.Auth/Login"}, Limit: core.SlidingWindow(5, 5*time.Minute)},
		{Name: "search", Routes: []string{"/acme.v1.Notes/Search"}, Limit: core.SlidingWindow(20, time.Minute)},
	}})

	// Mount your services on mux, as in mux.Handle(acmev1connect.NewAuthHandler(auth)).
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: chithrottle.Middleware(calls)(mux)}
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true) // for gRPC without TLS
	return server, calls, rpcError
}

func healthRecipe(ctx context.Context, store stores.Store, mux *http.ServeMux) (http.Handler, *core.Limiter) {
	api := core.MustNew(core.Config{
		Name:  "api",
		Store: store,
		Rules: []core.Rule{{Routes: []string{"!GET /healthz"}, Limit: core.SlidingWindow(600, time.Minute)}},
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "ok; %d of the store's nodes are down\n", len(api.Health().Down))
	})
	app := chithrottle.Middleware(api)(mux)

	// Once, before the server starts:
	if _, err := api.Check(ctx); errors.Is(err, stores.ErrMisconfigured) {
		log.Fatal(err)
	} else if err != nil {
		slog.Warn("starting without the store", "error", err)
	}
	return app, api
}

func proxyRecipe(store stores.Store, upstream *url.URL) (http.Handler, *core.Limiter) {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			r.SetXForwarded()
		},
		ModifyResponse: func(response *http.Response) error {
			for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"} {
				response.Header.Del(name)
			}
			return nil
		},
	}
	gateway := core.MustNew(core.Config{Name: "gateway", Store: store, Rules: []core.Rule{
		{Name: "address", Limit: core.SlidingWindow(600, time.Minute)},
		{Name: "login", Routes: []string{"POST /auth/login"}, Limit: core.SlidingWindow(5, 5*time.Minute)},
	}})
	app := chithrottle.Middleware(gateway)(proxy)
	return app, gateway
}

package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/throttle/throttle/chithrottle"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/ginthrottle"
)

// routedRules returns count rules, of which only the last is for "/".
func routedRules(count int) []core.Rule {
	rules := make([]core.Rule, count)
	for i := range rules {
		route := fmt.Sprintf("GET /resource%d/{id}", i)
		if i == count-1 {
			route = "GET /"
		}
		rules[i] = core.Rule{Name: fmt.Sprint("rule", i), Routes: []string{route}, Limit: core.FixedWindow(1e9, period)}
	}
	return rules
}

// BenchmarkRoutes shows that a request doesn't pay for the rules of other routes.
func BenchmarkRoutes(b *testing.B) {
	for _, framework := range []struct {
		name  string
		mount func(*core.Limiter) http.Handler
	}{
		{"Gin", func(l *core.Limiter) http.Handler { return onGin(ginthrottle.Middleware(l)) }},
		{"Echo", func(l *core.Limiter) http.Handler { return onEcho(echothrottle.Middleware(l)) }},
		{"Chi", func(l *core.Limiter) http.Handler { return onChi(chithrottle.Middleware(l)) }},
		{"ServeMux", func(l *core.Limiter) http.Handler {
			mux := http.NewServeMux()
			mux.HandleFunc("GET /{$}", ok)
			return chithrottle.Middleware(l)(mux)
		}},
	} {
		for _, config := range []struct {
			name  string
			rules []core.Rule
			full  bool
		}{
			{"1 plain rule", []core.Rule{{Limit: core.FixedWindow(1e9, period)}}, false},
			{"1 routed rule", routedRules(1), false},
			{"500 routed rules", routedRules(500), false},
			{"500 routed rules and 10000 overrides", routedRules(500), true},
		} {
			b.Run(framework.name+"/"+config.name, func(b *testing.B) {
				limiter := core.MustNew(core.Config{Rules: config.rules})
				if config.full {
					fillOverrides(b, limiter, config.rules[len(config.rules)-1].Name)
				}
				handler, c, client := framework.mount(limiter), newCaller(), peer(1)
				b.ReportAllocs()
				for b.Loop() {
					c.send(handler, client)
				}
				if c.status != http.StatusOK || c.header.Get("X-RateLimit-Limit") == "" {
					b.Fatalf("the request got %d %v", c.status, c.header)
				}
			})
		}
	}
}

func BenchmarkNewWith500RoutedRules(b *testing.B) {
	config := core.Config{Rules: routedRules(500)}
	b.ReportAllocs()
	for b.Loop() {
		core.MustNew(config)
	}
}

// BenchmarkPaths times requests under a mux's catch-all, with 5,000 rules.
func BenchmarkPaths(b *testing.B) {
	rules := routedRules(5000)
	for i := range rules {
		rules[i].Key = core.Param("id")
		rules[i].Routes = []string{fmt.Sprintf("POST /resource%d/{id}", i)}
	}
	limit := chithrottle.Middleware(core.MustNew(core.Config{Rules: rules}))
	for _, c := range []struct{ name, target string }{
		{"tidy", "/resource4321/7"},
		{"no rule's", "/static/app.js"},
		{"untidy", "/x/..%2FResource4321//%37.json"},
		{"1 MB in one segment", "/resource4321/" + strings.Repeat("a.", 500_000)},
		{"1 MB of segments", strings.Repeat("/a", 500_000)},
		{"1 MB of escapes", "/" + strings.Repeat("%2525", 200_000)},
		{"most readings", "/resource1/a;b/%252e%252e//%255C/..;/%25252F./%253B/%2525252e"},
		{"most readings of 2 KB", strings.Repeat("/a;b/%252e%252e//%255C", 100)},
	} {
		b.Run(c.name, func(b *testing.B) {
			handler, caller := limit(http.HandlerFunc(ok)), newCaller()
			caller.request = httptest.NewRequest(http.MethodPost, c.target, nil)
			caller.request.Pattern = "/"
			b.ReportAllocs()
			for b.Loop() {
				caller.send(handler, "10.0.0.1:4000")
			}
		})
	}
}

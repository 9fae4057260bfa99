package core_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

// A service turns a request's target into the path that it routes by, or sends on.
// These are written with the standard library, and share nothing with package route.
type service func(target string) string

func unescaped(target string) string {
	if plain, err := url.PathUnescape(target); err == nil {
		return plain
	}
	return target
}

var (
	matrixParameter = regexp.MustCompile(`;[^/]*`)
	encodedSlash    = regexp.MustCompile(`(?i)%2f`)
)

var services = map[string]service{
	"sends it on":     func(target string) string { return target },
	"decodes":         unescaped,
	"cleans":          path.Clean,
	"decodes, cleans": func(target string) string { return path.Clean(unescaped(target)) },
	"cleans, decodes": func(target string) string { return unescaped(path.Clean(target)) },
	"servlet": func(target string) string {
		return path.Clean(unescaped(matrixParameter.ReplaceAllString(target, "")))
	},
	"windows": func(target string) string { return path.Clean(strings.ReplaceAll(unescaped(target), `\`, "/")) },
	"keeps encoded slashes": func(target string) string {
		return path.Clean(unescaped(encodedSlash.ReplaceAllString(target, "%252F")))
	},
	"RFC 3986": func(target string) string {
		return (&url.URL{Path: "/"}).ResolveReference(&url.URL{Path: target}).Path
	},
}

// destinations returns where the target may end up behind a gateway and a service.
func destinations(target string) map[string]string {
	all := map[string]string{}
	for first, gateway := range services {
		for second, service := range services {
			all[service(gateway(target))] = first + ", then " + second
		}
	}
	return all
}

// respell changes a path in the ways that services undo.
func respell(random *rand.Rand, target string) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 1 + random.IntN(3) {
		i := random.IntN(len(target))
		slash := strings.LastIndexByte(target[:i+1], '/')
		switch random.IntN(5) {
		case 0:
			if i > 0 {
				target = fmt.Sprintf("%s%%%02X%s", target[:i], target[i], target[i+1:])
			}
		case 1:
			detour := pick("/", "/.", "/x/..", "/%2e", "/x/%2e%2e", "/x/..;", "/x%2F..", "/x%5C..", "/a%2Fb/..", "/x//..")
			target = target[:slash] + detour + target[slash:]
		case 2:
			if slash > 0 {
				target = target[:slash] + pick(";v=1/", `\`, "%2f", "%5C") + target[slash+1:]
			}
		case 3:
			target += pick("/", "/.", ";x", "/x/..")
		case 4:
			target = pick("/static/..", "/static/..;", "/static/%2e%2e", "/static/a/..%2F..", `/static/..\`) + target
		}
	}
	return target
}

func posted(t *testing.T, target string) (r *http.Request, ok bool) {
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader("POST " + target + " HTTP/1.1\r\nHost: a\r\n\r\n")))
	if err != nil {
		return nil, false // net/http answers 400
	}
	r.RemoteAddr = "192.0.2.1:1"
	return r.WithContext(t.Context()), true
}

func TestNoSpellingGetsPastARouteOrEarnsACounter(t *testing.T) {
	const route = "/users/7/reset"
	reset := core.Rule{
		Name: "reset", Routes: []string{"POST /users/{id}/reset"}, Key: core.Join(core.Route(), core.Param("id")),
		Limit: perHour(1),
	}
	limited := newApp(core.Config{Rules: []core.Rule{reset}})
	rest := newApp(core.Config{Rules: []core.Rule{{Routes: []string{"!/static/*"}, Limit: perHour(0)}}})
	require.Equal(t, http.StatusOK, limited.serve(httptest.NewRequest(http.MethodPost, route, nil)).Code)

	random, answers := rand.New(rand.NewPCG(22, 1)), map[int]int{}
	for range 600 {
		target := respell(random, route)
		r, ok := posted(t, target)
		if !ok {
			continue
		}
		for destination, how := range destinations(target) {
			if strings.TrimSuffix(destination, "/") == route {
				status := limited.serve(r).Code
				require.Contains(t, []int{400, 429}, status, "%s is the route if a gateway %s", target, how)
				require.Equal(t, 429, rest.serve(r).Code, "%s leaves /static if a gateway %s", target, how)
				answers[status]++
				break
			}
		}
	}
	assert.Greater(t, answers[429], 400, "most spellings are the route to some service, and are counted")
	assert.Less(t, answers[400], 100)
}

func TestSpellingsOfOtherPathsAreLeftAlone(t *testing.T) {
	a := newApp(core.Config{Rules: []core.Rule{{Routes: []string{"POST /users/{id}/reset", "/login"}, Limit: perHour(0)}}})
	random := rand.New(rand.NewPCG(22, 2))
	for _, other := range []string{"/users/7/profile", "/teams/7/reset", "/logins", "/help/me/login2"} {
		for range 100 {
			target := respell(random, other)
			if r, ok := posted(t, target); ok {
				require.Equal(t, http.StatusOK, a.serve(r).Code, target)
			}
		}
	}
}

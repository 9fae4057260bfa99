// Package snippets builds documented code against this checkout, from outside
// it, as a reader of the manual would.
package snippets

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Path is the import path of this module.
const Path = "github.com/throttle/throttle"

// imports are the packages that a snippet may use without importing them.
var imports = strings.Fields(`
	bytes context crypto/subtle database/sql encoding/json errors fmt io log log/slog net net/http net/http/httptest
	net/http/httputil net/netip net/url os os/signal slices strconv strings sync syscall testing testing/synctest time
	./core ./core/admin ./core/challenge ./core/clientip ./core/ident ./core/ident/phone ./core/preset ./core/prommetrics
	./core/accesslog ./core/device ./core/policy ./core/retry ./chithrottle ./conformance ./echothrottle ./echothrottle/echo5 ./ginthrottle
	./stores ./stores/kvstore ./stores/memcachestore ./stores/memstore ./stores/pgstore ./stores/redisstore ./stores/storetest
	github.com/bradfitz/gomemcache/memcache github.com/gin-gonic/gin github.com/go-chi/chi/v5 github.com/labstack/echo/v4
	github.com/prometheus/client_golang/prometheus github.com/prometheus/client_golang/prometheus/promhttp
	connectrpc.com/connect github.com/danielgtaylor/huma/v2 github.com/danielgtaylor/huma/v2/adapters/humago
	github.com/alicebob/miniredis/v2 github.com/redis/go-redis/v9 github.com/stretchr/testify/require`)

// scope is what a snippet may use without declaring it.
const scope = `ctx context.Context, client redis.UniversalClient, db *sql.DB, store stores.Store, limiter *core.Limiter,
	mux *http.ServeMux, handler http.Handler, w http.ResponseWriter, r *http.Request, t *testing.T`

var (
	goBlock      = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	wholeFile    = regexp.MustCompile(`(?m)^package \w+`)
	majorVersion = regexp.MustCompile(`/v\d+$`)
	tolerated    = regexp.MustCompile(`(?m)^(# .*|.*(declared and not used|imported (as \w+ )?and not used).*)\n`)
)

// Compile fails the test unless every Go block compiles in pages, which are
// Markdown texts by their names.
func Compile(t *testing.T, pages map[string]string) {
	app, count := NewModule(t), 0
	for _, name := range slices.Sorted(maps.Keys(pages)) { // the same files each time, for the build cache
		text := pages[name]
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			count++
			line := 1 + strings.Count(text[:at[2]], "\n")
			snippet, file := text[at[2]:at[3]], fmt.Sprintf("parts/s%d.go", count) // one package compiles much faster than many
			if wholeFile.MatchString(snippet) {
				file = fmt.Sprintf("s%d/snippet.go", count)
			}
			app.Write(file, asFile(snippet, strings.TrimPrefix(name, "../"), line))
		}
	}
	require.NotZero(t, count)
	app.Write("parts/wrong.go", asFile("core.PerIP(60)\n", "wrong.md", 1))

	output, _ := app.Go("build", "-gcflags=-e", AppPath+"/...")
	faults := regexp.MustCompile(`(?m)^.*wrong\.md:1: not enough arguments.*\n(\t.*\n)*`)
	require.Regexp(t, faults, output, "a wrong snippet is caught")
	assert.Empty(t, strings.TrimSpace(tolerated.ReplaceAllString(faults.ReplaceAllString(output, ""), "")))
}

// Without returns a page without its Go blocks.
func Without(page string) string { return goBlock.ReplaceAllString(page, "") }

func asFile(snippet, page string, line int) string {
	if wholeFile.MatchString(snippet) {
		return fmt.Sprintf("//line %s:%d\n%s", page, line, snippet)
	}
	var file strings.Builder
	file.WriteString("package snippet\n")
	for _, name := range imports {
		if strings.Contains(scope+snippet, strings.TrimPrefix(path.Base(majorVersion.ReplaceAllString(name, "")), "go-")+".") {
			fmt.Fprintf(&file, "import %q\n", strings.Replace(name, "./", Path+"/", 1))
		}
	}
	fmt.Fprintf(&file, "func _(%s) {{\n//line %s:%d\n%s}}\n", scope, page, line, snippet)
	return file.String()
}

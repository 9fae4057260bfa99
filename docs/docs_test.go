package docs_test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/snippets"
)

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func pages(t *testing.T) map[string]string {
	names, err := filepath.Glob("*.md")
	require.NoError(t, err)
	texts := map[string]string{}
	for _, name := range append(names, "../README.md", "../CHANGELOG.md") {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		texts[name] = string(text)
	}
	return texts
}

func TestSnippetsCompile(t *testing.T) {
	t.Parallel()
	texts := pages(t)
	delete(texts, tutorialPage) // its files need each other, and TestTutorial builds them
	snippets.Compile(t, texts)
}

func TestLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	texts := pages(t)
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		for _, match := range link.FindAllStringSubmatch(snippets.Without(texts[name]), -1) {
			target := name
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(name), match[1])
			}
			_, err := os.Stat(target)
			if !assert.NoError(t, err, name) || match[2] == "" {
				continue
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(texts[strings.TrimPrefix(target, "../docs/")], -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, match[2], "%s links to %s", name, target)
		}
	}
}

func TestOutsideModuleLimitsRequestsAndStaysSmall(t *testing.T) {
	t.Parallel()
	app := snippets.NewModule(t)
	app.Write("main.go", `package main
import ("fmt"; "net/http"; "net/http/httptest"; "time"; "`+snippets.Path+`/chithrottle"; "`+snippets.Path+`/core")
func main() {
	app := chithrottle.Middleware(core.PerIP(1, time.Hour))(http.NotFoundHandler())
	for range 2 {
		w := httptest.NewRecorder()
		app.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Println(w.Code)
	}
}`)
	output, err := app.Go("run", snippets.AppPath)
	require.NoError(t, err, "%s", output)
	assert.Equal(t, "404\n429\n", output)

	linked, err := app.Go("list", "-deps", snippets.AppPath)
	require.NoError(t, err, "%s", linked)
	assert.NotRegexp(t, "gin-gonic|labstack|redis|prometheus|phonenumbers", linked)
}

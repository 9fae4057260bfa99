package compat

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/policy"
	"github.com/throttle/throttle/internal/testkit/snippets"
)

// frozen returns the files under folders of testdata, by their paths from testdata.
func frozen(t *testing.T, dirs ...string) map[string]string {
	testdata := os.DirFS("testdata")
	files := map[string]string{}
	for _, dir := range dirs {
		require.NoError(t, fs.WalkDir(testdata, dir, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text, err := fs.ReadFile(testdata, name)
			files[name] = string(text)
			return err
		}))
	}
	return files
}

func TestReleasedSnippetsCompile(t *testing.T) {
	t.Parallel()
	snippets.Compile(t, frozen(t, firstRelease+"/manual", latestRelease+"/manual"))
}

func TestReleasedProgramsCompile(t *testing.T) {
	t.Parallel()
	app := snippets.NewModule(t)
	files := frozen(t, firstRelease+"/examples", latestRelease+"/examples", latestRelease+"/tutorial")
	for name, text := range files {
		release, _, _ := strings.Cut(name, "/")
		app.Write(name, strings.ReplaceAll(text, snippets.Path+"/examples", path.Join(snippets.AppPath, release, "examples")))
	}
	compiled, err := app.Go("list", "-export", snippets.AppPath+"/...") // compiles, and saves the time of linking
	require.NoError(t, err, compiled)
	for name := range files {
		assert.Contains(t, strings.Fields(compiled), path.Join(snippets.AppPath, path.Dir(name)))
	}
}

func TestReleasedPolicyFilesLoad(t *testing.T) {
	t.Parallel()
	puzzle := func(context.Context) (challenge.Puzzle, error) { return challenge.Puzzle{Answer: "Seven"}, nil }
	options := policy.Options{
		Keys:       map[string]core.Key{"tenant": core.Value("tenant"), "user": core.Value("user"), "plan": core.Value("plan")},
		Challenges: map[string]core.Challenger{"captcha": challenge.MustNew(challenge.Options{Puzzle: puzzle})},
	}
	block := regexp.MustCompile("(?s)```yaml\n(.*?)```")
	var files []string
	for name, text := range frozen(t, latestRelease+"/manual", latestRelease+"/examples", latestRelease+"/tutorial") {
		if path.Ext(name) == ".yaml" {
			files = append(files, text)
		}
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			files = append(files, match[1])
		}
	}
	require.Len(t, files, 5)
	for _, text := range files {
		name := filepath.Join(t.TempDir(), "limits.yaml")
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
		_, err := policy.Load(name, options)
		assert.NoError(t, err, text)
	}
}

func TestProgramFromReleasedProseRuns(t *testing.T) {
	t.Parallel()
	const dir = firstRelease + "/prose"
	app := snippets.NewModule(t)
	files := frozen(t, dir)
	for name, text := range files {
		app.Write(name, text)
	}
	output, err := app.Go("run", path.Join(snippets.AppPath, dir))
	require.NoError(t, err, output)
	assert.Equal(t, files[dir+"/output.txt"], output)
}

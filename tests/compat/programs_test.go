package compat

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/snippets"
)

// frozen returns the files under a folder of testdata, by their paths from testdata.
func frozen(t *testing.T, dir string) map[string]string {
	testdata, files := os.DirFS("testdata"), map[string]string{}
	require.NoError(t, fs.WalkDir(testdata, dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(testdata, name)
		files[name] = string(text)
		return err
	}))
	return files
}

func TestReleasedSnippetsCompile(t *testing.T) { snippets.Compile(t, frozen(t, "manual")) }

func TestReleasedExamplesCompile(t *testing.T) {
	app := snippets.NewModule(t)
	for name, text := range frozen(t, "examples") {
		app.Write(name, strings.ReplaceAll(text, path.Join(snippets.Path, "examples"), path.Join(snippets.AppPath, "examples")))
	}
	output, err := app.Go("list", "-export", "./...") // compiles, and saves the time of linking
	require.NoError(t, err, output)
	assert.Contains(t, output, "examples/saas")
}

func TestProgramFromReleasedProseRuns(t *testing.T) {
	app, files := snippets.NewModule(t), frozen(t, "prose")
	for name, text := range files {
		app.Write(name, text)
	}
	output, err := app.Go("run", "./prose")
	require.NoError(t, err, output)
	assert.Equal(t, files["prose/output.txt"], output)
}

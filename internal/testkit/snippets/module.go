package snippets

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// AppPath is the import path of a [Module].
const AppPath = "example.com/app"

// A Module is a temporary module outside the checkout that depends on it.
type Module struct {
	t   *testing.T
	dir string
}

// NewModule returns a Module that has no packages yet. It can import every library
// that the root module or the module tests requires, such as pgx.
func NewModule(t *testing.T) *Module {
	root := Root(t)
	m := &Module{t: t, dir: t.TempDir()}
	m.Write("go.mod", "module "+AppPath+"\ngo 1.26.0\n")
	m.Write("go.work", fmt.Sprintf("go 1.26.0\nuse .\nuse %q\nuse %q\n", root, filepath.Join(root, "tests")))
	return m
}

// Root returns the checkout's folder. A test that calls it runs again after any change there.
func Root(t *testing.T) string {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", Path).Output()
	require.NoError(t, err)
	root := strings.TrimSpace(string(output))
	dependOn(t, root)
	return root
}

// dependOn lists the checkout, since go test reuses a pass until something
// changes that the test itself has read, and it can't see what a compiler reads.
func dependOn(t *testing.T, root string) {
	require.NoError(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != root && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	}))
}

// Write adds a file.
func (m *Module) Write(name, text string) {
	name = filepath.Join(m.dir, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(m.t, os.WriteFile(name, []byte(text), 0o644))
}

// downloads are the lines that the go command prints while it fills the module cache.
var downloads = regexp.MustCompile(`(?m)^go: downloading .*\n`)

// Go runs the go command in the module, and returns what it and the program print,
// which is the same whether or not the module cache was full.
func (m *Module) Go(args ...string) (string, error) {
	output, err := exec.CommandContext(m.t.Context(), "go", append([]string{"-C", m.dir}, args...)...).CombinedOutput()
	return downloads.ReplaceAllString(string(output), ""), err
}

package snippets

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
)

// AppPath is the import path of a [Module].
const AppPath = "example.com/app"

// A Module is a temporary module that depends on throttle.
//
// Go's build cache knows a package by its folder, so nothing in a temporary folder
// would ever be found there. The go command therefore sees the files through an
// overlay, in a folder that doesn't exist and whose name is always the same.
type Module struct {
	t   *testing.T
	dir string
	// folders maps each folder that the go command sees to the one that has its files.
	folders map[string]string
	// workspace has the folders of all modules.
	workspace []string
}

// NewModule returns a Module that has no packages yet, and depends on the checkout. It
// can import every library that the root module or the module tests requires, such as pgx.
func NewModule(t *testing.T) *Module {
	root := Root(t)
	return newModule(t, root, root)
}

// NewModuleOn is like [NewModule], but throttle is as it was at an earlier commit.
// The module tests and the libraries are today's.
func NewModuleOn(t *testing.T, commit string) *Module {
	root := Root(t)
	throttle := filepath.Join(root, "overlay", commit)
	m := newModule(t, root, throttle)
	m.folders[throttle] = testserver.Checkout(t, commit)
	return m
}

func newModule(t *testing.T, root, throttle string) *Module {
	app := filepath.Join(root, "overlay", "app")
	m := &Module{t: t, dir: t.TempDir(), workspace: []string{app, throttle, filepath.Join(root, "tests")}}
	m.folders = map[string]string{app: m.dir}
	m.Write("go.mod", "module "+AppPath+"\ngo 1.26.0\n")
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

// Go runs a go command that takes build flags, and returns what it and the program
// print, which is the same whether or not the module cache was full. Name packages
// by their import paths, which begin with [AppPath].
func (m *Module) Go(command string, args ...string) (string, error) {
	work := "go 1.26.0\n"
	for _, dir := range m.workspace {
		work += fmt.Sprintf("use %q\n", dir)
	}
	dir := m.t.TempDir()
	require.NoError(m.t, os.WriteFile(filepath.Join(dir, "go.work"), []byte(work), 0o644))
	require.NoError(m.t, os.WriteFile(filepath.Join(dir, "overlay.json"), m.overlay(), 0o644))

	args = append([]string{"-C", dir, command, "-overlay=overlay.json", "-buildvcs=false"}, args...)
	output, err := exec.CommandContext(m.t.Context(), "go", args...).CombinedOutput()
	return downloads.ReplaceAllString(string(output), ""), err
}

func (m *Module) overlay() []byte {
	files := map[string]string{}
	for seen, dir := range m.folders {
		require.NoError(m.t, filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files[seen+strings.TrimPrefix(name, dir)] = name
			}
			return err
		}))
	}
	text, err := json.Marshal(map[string]map[string]string{"Replace": files})
	require.NoError(m.t, err)
	return text
}

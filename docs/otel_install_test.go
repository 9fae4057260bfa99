package docs_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/snippets"
	"github.com/throttle/throttle/internal/testkit/testserver"
)

func TestOpenTelemetryInstallsThroughGit(t *testing.T) {
	t.Parallel()
	const otel = snippets.Path + "/core/otelthrottle"
	root := snippets.Root(t)
	testserver.RequireCommit(t, "062cb71") // which otelthrottle's go.mod names
	app := t.TempDir()
	env := os.Environ()
	run := func(program string, args ...string) string {
		var complaint strings.Builder
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = app
		cmd.Env = env
		cmd.Stderr = &complaint
		output, err := cmd.Output()
		require.NoError(t, err, "%s %v: %s", program, args, &complaint)
		return strings.TrimSpace(string(output))
	}

	// The user's module cache serves the libraries that it has, and gets nothing from here.
	cache := filepath.Join(run("go", "env", "GOMODCACHE"), "cache", "download")
	env = append(env, "GOPROXY=file://"+cache+","+run("go", "env", "GOPROXY"), "GOMODCACHE="+t.TempDir(),
		"GOFLAGS="+run("go", "env", "GOFLAGS")+" -modcacherw", "GOSUMDB=off", "GONOPROXY="+snippets.Path,
		"GIT_CONFIG_GLOBAL="+filepath.Join(t.TempDir(), "config"), "GIT_ALLOW_PROTOCOL=file")

	// The remote has the checkout's history, and then its files as they are now.
	remote := t.TempDir()
	run("git", "config", "--global", "safe.directory", "*")
	run("git", "config", "--global", "url.file://"+remote+".insteadOf", "https://"+snippets.Path)
	run("git", "clone", "--bare", "--shared", root, remote)
	git := func(args ...string) {
		run("git", append([]string{"-C", root, "--git-dir", remote, "--work-tree", root}, args...)...)
	}
	git("add", ".")
	git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "Now")
	git("branch", "--force", "checkout")

	run("go", "mod", "init", snippets.AppPath)
	program := "package app\nimport \"" + otel + "\"\nvar _, _ = otelthrottle.New(otelthrottle.Options{})\n"
	require.NoError(t, os.WriteFile(filepath.Join(app, "app.go"), []byte(program), 0o600))
	run("go", "get", otel+"@checkout") // alone, it must require a version of throttle that exists
	run("go", "get", snippets.Path+"@checkout", otel+"@checkout")
	run("go", "list", "-deps", ".") // it fails on a missing package, and needn't compile them all from a new folder
}

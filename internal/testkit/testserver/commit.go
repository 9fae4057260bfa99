package testserver

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// RequireCommit treats missing history, as in a shallow clone, as a missing server.
func RequireCommit(t testing.TB, commit string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", commit).CombinedOutput()
	if err != nil {
		unavailable(t, fmt.Sprintf("commit %s is out of reach; use a full git clone (%v: %s)", commit, err, output))
	}
}

// Checkout returns a temporary directory with the files of an earlier commit.
func Checkout(t testing.TB, commit string) (dir string) {
	t.Helper()
	RequireCommit(t, commit)
	git := func(args ...string) []byte {
		cmd := exec.CommandContext(t.Context(), "git", args...)
		cmd.Stderr = t.Output()
		output, err := cmd.Output()
		require.NoError(t, err)
		return output
	}
	root := strings.TrimSpace(string(git("rev-parse", "--show-toplevel")))
	archive := git("-C", root, "archive", "--format=zip", "-0", commit)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	require.NoError(t, err)
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, files))
	return dir
}

package kvstore_test

import (
	"go/build"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOurBackendsUseNothingThatAnOutsidersCannot(t *testing.T) {
	for _, dir := range []string{"../pgstore", "../memcachestore"} {
		backend, err := build.ImportDir(dir, 0)
		require.NoError(t, err)
		require.Contains(t, backend.Imports, "github.com/throttle/throttle/stores/kvstore")
		for _, path := range backend.Imports {
			assert.NotContains(t, strings.Split(path, "/"), "internal", "%s imports %s", dir, path)
		}
	}
}

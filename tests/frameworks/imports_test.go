package frameworks_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/throttle/throttle/"

func TestWhatPackagesLink(t *testing.T) {
	const gin, echo4, echo5, chi = "github.com/gin-gonic/", "github.com/labstack/echo/v4", "github.com/labstack/echo/v5", "github.com/go-chi/"
	heavy := []string{
		"github.com/redis/", "github.com/jackc/", "github.com/bradfitz/", "github.com/prometheus/", "github.com/nyaruka/",
		"net/http/pprof", "expvar",
	}
	for pattern, unwanted := range map[string][]string{
		"core":               append(heavy, gin, echo4, echo5, chi, "testing"),
		"core/preset":        append(heavy, gin, echo4, echo5, chi, "testing"),
		"chithrottle":        append(heavy, gin, echo4, echo5, "testing"),
		"ginthrottle":        append(heavy[:5:5], echo4, echo5, chi), // Gin's own imports aren't ours to hold
		"echothrottle":       append(heavy, gin, echo5, chi),
		"echothrottle/echo5": append(heavy, gin, echo4, chi),
		"conformance":        append(heavy, gin, echo4, echo5, chi),
		"stores/...":         {module + "core"},
	} {
		t.Run(pattern, func(t *testing.T) {
			list := exec.CommandContext(t.Context(), "go", "list", "-deps", module+pattern)
			list.Stderr = t.Output()
			output, err := list.Output()
			require.NoError(t, err)
			linked := strings.Fields(string(output))
			require.Contains(t, linked, module+"stores")
			for _, name := range linked {
				for _, prefix := range unwanted {
					assert.False(t, strings.HasPrefix(name, prefix), "%s links %s", pattern, name)
				}
			}
		})
	}
}

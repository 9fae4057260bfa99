package frameworks_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
)

func TestPrometheusAlerts(t *testing.T) {
	t.Parallel()
	const cases = "../../core/prommetrics/testdata/alerts_test.yml"
	promtool := testserver.Binary(t, "promtool")
	output, err := exec.CommandContext(t.Context(), promtool, "test", "rules", cases).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

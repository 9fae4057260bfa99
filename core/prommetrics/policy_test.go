package prommetrics_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core/policy"
	"github.com/throttle/throttle/core/prommetrics"
)

func TestPolicysMetricsHaveTheVersionAndTheError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	save := func(rule string) {
		require.NoError(t, os.WriteFile(path, []byte("limiters: {api: {rules: [{"+rule+"}]}}"), 0o600))
	}
	save("limit: 1/hour")
	limits, err := policy.Load(path, policy.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)

	collector := prommetrics.NewPolicyCollector(limits)
	version := limits.Version()
	expect := func(reason string, failed int) {
		assert.NoError(t, testutil.CollectAndCompare(collector, strings.NewReader(fmt.Sprintf(`
# HELP throttle_policy_info Always 1, with the hash of the policy file in force.
# TYPE throttle_policy_info gauge
throttle_policy_info{file=%q,version=%q} 1
# HELP throttle_policy_reload_failed 1 while the policy file is wrong and the last good limits stay, with the reason.
# TYPE throttle_policy_reload_failed gauge
throttle_policy_reload_failed{error=%.200q,file=%[1]q} %[4]d
`, path, version, reason, failed))))
	}
	expect("", 0)
	save("limt: 1/s")
	expect(limits.Reload().Error(), 1)
	problems, err := testutil.CollectAndLint(collector)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

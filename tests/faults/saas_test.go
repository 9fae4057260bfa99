package faults

import (
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
	"github.com/throttle/throttle/tests/internal/shared"
)

func get(t *testing.T, url, key string) (status int, body []byte) {
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	r.Header.Set("X-API-Key", key)
	r.SetBasicAuth("operator", "test")
	response, err := http.DefaultClient.Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, body
}

func metric(t *testing.T, name string, urls []string) (sum int) {
	for _, url := range urls {
		_, text := get(t, url+"/metrics", "")
		for _, match := range regexp.MustCompile(`(?m)^`+name+`\S* (\d+)$`).FindAllSubmatch(text, -1) {
			n, _ := strconv.Atoi(string(match[1]))
			sum += n
		}
	}
	return sum
}

func TestTwoCopiesOfTheSaaSExampleThroughStalls(t *testing.T) {
	t.Parallel()
	proxy := shared.Redis.SiteAt(t, testserver.Redis(t).Addr) // the example has a fixed prefix
	program := filepath.Join(t.TempDir(), "saas")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-C", "../..", "-o", program, "./examples/saas").CombinedOutput()
	require.NoError(t, err, "%s", output)
	var urls []string
	for range 2 {
		addr := testserver.Loopback(testserver.FreePort(t))
		args := []string{"OPERATOR_TOKEN=test", program, "-redis", proxy.Addr, "-addr", addr}
		testserver.Start(t, testserver.Command{Path: "env", Args: args, Addr: addr})
		urls = append(urls, "http://"+addr)
	}

	// The example has the default timeout, so load may add outages. Each key stays within its burst of 30.
	passed := 0
	traffic := func() {
		for _, url := range urls {
			for _, key := range []string{"pro-key-1", "pro-key-2", "pro-key-3"} {
				for range 2 {
					status, _ := get(t, url+"/v1/items", key)
					require.Equal(t, http.StatusOK, status)
					passed++
				}
			}
		}
	}
	settled := func() bool {
		return metric(t, "throttle_store_nodes_down", urls)+metric(t, "throttle_store_unsent_changes", urls) == 0
	}
	traffic()
	for range 2 {
		proxy.Stall()
		traffic()
		proxy.Resume()
		traffic()
		eventually(t, "both copies use Redis again", settled)
	}

	var usage struct {
		Rules map[string]struct{ Remaining int }
	}
	eventually(t, "Redis answers in time", func() bool {
		status, body := get(t, urls[0]+"/v1/usage", "pro-key-1")
		return status == http.StatusOK && settled() && json.Unmarshal(body, &usage) == nil
	})
	counted := 1_000_000 - usage.Rules["month"].Remaining
	failed := metric(t, `throttle_store_errors_total\{limiter="api"`, urls)
	t.Logf("%d passed, the store counts %d, and %d calls failed", passed, counted, failed)
	assert.Positive(t, metric(t, "throttle_store_outages_total", urls))
	assert.InDelta(t, passed, counted, float64(failed))
}

package faults

import (
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
)

var stallFor = flag.Duration("stalls", 6*time.Second, "how long the example's Redis goes on stalling")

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
	redis, program := testserver.Redis(t), filepath.Join(t.TempDir(), "saas")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-C", "../..", "-o", program, "./examples/saas").CombinedOutput()
	require.NoError(t, err, "%s", output)
	var urls []string
	for range 2 {
		addr := testserver.Loopback(testserver.FreePort(t))
		testserver.Start(t, testserver.Command{Path: "env", Args: []string{"OPERATOR_TOKEN=test", program, "-redis", redis.Addr, "-addr", addr}, Addr: addr})
		urls = append(urls, "http://"+addr)
	}

	var traffic sync.WaitGroup
	var passed atomic.Int64
	end := time.Now().Add(*stallFor)
	for _, key := range []string{"pro-key-1", "pro-key-2", "pro-key-3"} {
		traffic.Go(func() {
			for i := 0; time.Now().Before(end); i++ {
				traffic.Go(func() {
					if status, _ := get(t, urls[i%2]+"/v1/items", key); assert.Equal(t, http.StatusOK, status) {
						passed.Add(1)
					}
				})
				time.Sleep(250 * time.Millisecond) // 80% of the key's limit
			}
		})
	}
	for i := 0; time.Now().Before(end); i++ {
		time.Sleep(1500 * time.Millisecond)
		redis.Freeze()
		time.Sleep([]time.Duration{300, 1200}[i%2] * time.Millisecond)
		redis.Thaw()
	}
	traffic.Wait()
	require.Eventually(t, func() bool {
		return metric(t, "throttle_store_nodes_down", urls)+metric(t, "throttle_store_unsent_changes", urls) == 0
	}, time.Minute, 50*time.Millisecond)

	var usage struct {
		Rules map[string]struct{ Remaining int }
	}
	_, body := get(t, urls[0]+"/v1/usage", "pro-key-1")
	require.NoError(t, json.Unmarshal(body, &usage))
	counted, failed := 1_000_000-usage.Rules["month"].Remaining, metric(t, `throttle_store_errors_total\{limiter="api"`, urls)
	t.Logf("%d passed, the store counts %d, and %d calls failed", passed.Load(), counted, failed)
	assert.Positive(t, metric(t, "throttle_store_outages_total", urls))
	assert.InDelta(t, passed.Load(), counted, float64(failed))
}

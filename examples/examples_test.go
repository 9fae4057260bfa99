package examples_test

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
)

func start(t *testing.T, program string, args ...string) string {
	addr := testserver.Loopback(testserver.FreePort(t))
	testserver.Start(t, testserver.Command{Path: program, Args: append(args, "-addr", addr), Addr: addr})
	return "http://" + addr
}

// atOnce sends count requests, spread over the URLs, and counts their statuses.
func atOnce(t *testing.T, count int, method string, urls ...string) map[int]int {
	var mu sync.Mutex
	var wg sync.WaitGroup
	statuses := map[int]int{}
	for i := range count {
		request, err := http.NewRequestWithContext(t.Context(), method, urls[i%len(urls)], nil)
		require.NoError(t, err)
		wg.Go(func() {
			response, err := http.DefaultClient.Do(request)
			if !assert.NoError(t, err) {
				return
			}
			defer response.Body.Close()
			mu.Lock()
			defer mu.Unlock()
			statuses[response.StatusCode]++
		})
	}
	wg.Wait()
	return statuses
}

func TestExamples(t *testing.T) {
	dir := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", dir, "./gin", "./echo", "./chi").CombinedOutput()
	require.NoError(t, err, "%s", output)

	for _, name := range []string{"gin", "echo", "chi"} {
		program := filepath.Join(dir, name)
		t.Run(name+" alone", func(t *testing.T) {
			t.Parallel()
			url := start(t, program)
			assert.Equal(t, map[int]int{200: 100, 429: 2}, atOnce(t, 102, http.MethodGet, url+"/api/notes"))
			assert.Equal(t, map[int]int{200: 5, 429: 2}, atOnce(t, 7, http.MethodPost, url+"/login"))
			assert.Equal(t, map[int]int{200: 10, 429: 2}, atOnce(t, 12, http.MethodPost, url+"/upload"))
		})
		t.Run(name+" twice on one Redis", func(t *testing.T) {
			t.Parallel()
			redis := testserver.Redis(t)
			first, second := start(t, program, "-redis", redis.Addr), start(t, program, "-redis", redis.Addr)
			assert.Equal(t, map[int]int{200: 5, 429: 195}, atOnce(t, 200, http.MethodPost, first+"/login", second+"/login"))
		})
	}
}

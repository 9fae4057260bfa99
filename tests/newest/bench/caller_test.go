package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
)

// A caller sends requests straight to a handler, and adds no allocations of its own.
type caller struct {
	request *http.Request
	header  http.Header
	status  int
}

func newCaller() *caller {
	return &caller{request: httptest.NewRequest(http.MethodGet, "/", nil), header: http.Header{}}
}

func (c *caller) Header() http.Header { return c.header }

func (c *caller) Write(body []byte) (int, error) { return len(body), nil }

func (c *caller) WriteString(body string) (int, error) { return len(body), nil }

func (c *caller) WriteHeader(status int) { c.status = status }

func (c *caller) send(handler http.Handler, peer string) (status int) {
	clear(c.header)
	c.request.RemoteAddr, c.status = peer, http.StatusOK
	handler.ServeHTTP(c, c.request)
	return c.status
}

// peer returns the ith made-up RemoteAddr. Nothing connects to it.
func peer(i int) string {
	return fmt.Sprintf("10.%d.%d.%d:%d", i>>16&255, i>>8&255, i&255, 40000+i%20000)
}

func peers(count int) []string {
	addresses := make([]string, count)
	for i := range addresses {
		addresses[i] = peer(i)
	}
	return addresses
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

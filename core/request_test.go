package core_test

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/plain"
)

func bodyLength(r core.Request) (int, error) {
	body, err := r.Body()
	return len(body), err
}

func TestCostReadsTheBodyAndLeavesItForTheHandler(t *testing.T) {
	const small, large = `{"user":"ann"}`, `{"user":"ann","more":"than fits"}`
	post := func(body io.Reader) *http.Request { return httptest.NewRequest(http.MethodPost, "/", body) }
	chunked := func(text string) *http.Request { return post(io.MultiReader(strings.NewReader(text))) }
	usedUp := post(strings.NewReader(small))
	_, _ = io.Copy(io.Discard, usedUp.Body)

	for name, test := range map[string]struct {
		rule         core.Rule
		request      *http.Request
		status       int
		left, echoed string
	}{
		"a known length":      {request: post(strings.NewReader(small)), status: 200, left: "86", echoed: small},
		"chunked":             {request: chunked(small), status: 200, left: "86", echoed: small},
		"after a Field key":   {rule: core.Rule{Key: core.Field("user")}, request: chunked(small), status: 200, left: "86", echoed: small},
		"no body":             {request: post(nil), status: 200, left: "100"},
		"too large":           {request: post(strings.NewReader(large)), status: 413},
		"too large, chunked":  {request: chunked(large), status: 413},
		"too large, a shadow": {rule: core.Rule{Shadow: true}, request: chunked(large), status: 200, echoed: large},
		"broken off":          {request: post(iotest.ErrReader(io.ErrUnexpectedEOF)), status: 400},
		"used up earlier":     {request: usedUp, status: 500},
	} {
		test.rule.Limit, test.rule.Cost = core.FixedWindow(100, time.Hour), bodyLength
		limiter := core.MustNew(core.Config{Rules: []core.Rule{test.rule}, MaxBodyBytes: 20, Logger: slog.New(slog.DiscardHandler)})
		w, echoed := httptest.NewRecorder(), new(strings.Builder)
		plain.Middleware(limiter)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(echoed, r.Body)
		})).ServeHTTP(w, test.request)
		assert.Equal(t, test.status, w.Code, name)
		assert.Equal(t, test.left, w.Header().Get("X-RateLimit-Remaining"), name)
		assert.Equal(t, test.echoed, echoed.String(), name)
	}

	length, err := bodyLength(core.NewRequest(chunked(large), nil, nil))
	assert.NoError(t, err, "without a limiter")
	assert.Equal(t, len(large), length)
}

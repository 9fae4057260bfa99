package core_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/plain"
)

func TestRulesShareAnIdentitysWork(t *testing.T) {
	var calls []string
	counted := func(label string) core.Key {
		return core.Identity(core.Query("name"), func(text string) (string, error) {
			calls = append(calls, label)
			return strings.ToLower(text), nil
		})
	}
	shared, limit := counted("shared"), core.FixedWindow(5, time.Hour)
	handler := plain.Middleware(core.MustNew(core.Config{Rules: []core.Rule{
		{Name: "a", Key: shared, Limit: limit},
		{Name: "b", Key: core.Join(shared, core.IP()), Limit: limit},
		{Name: "c", Key: counted("other"), Limit: limit},
	}}))(http.NotFoundHandler())
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/?name=Ann", nil))
	assert.Equal(t, []string{"shared", "other"}, calls)
}

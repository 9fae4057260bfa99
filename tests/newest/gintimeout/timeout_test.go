package gintimeout

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/ginthrottle"
	"github.com/throttle/throttle/internal/testkit/adaptertest"
)

// The race detector does the rest. This version of the middleware needs Gin 1.12.
func TestRefundIfBehindGinsTimeout(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	for name, c := range map[string]struct {
		handler  gin.HandlerFunc
		status   int
		reported []int
	}{
		"in time":       {func(c *gin.Context) { c.String(http.StatusBadGateway, "sorry") }, http.StatusBadGateway, []int{http.StatusBadGateway}},
		"only a status": {func(c *gin.Context) { c.Status(http.StatusGone) }, http.StatusGone, []int{http.StatusGone}},
		"nothing":       {func(*gin.Context) {}, http.StatusOK, []int{http.StatusOK}},
		"too late":      {func(*gin.Context) { time.Sleep(2 * time.Second) }, http.StatusRequestTimeout, nil},
		"at the deadline": {func(c *gin.Context) {
			<-c.Request.Context().Done()
			time.Sleep(time.Nanosecond)
			c.String(http.StatusOK, "nobody reads this")
		}, http.StatusRequestTimeout, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				var reported []int
				limiter := core.MustNew(core.Config{Rules: []core.Rule{{Limit: core.FixedWindow(9, time.Hour), RefundIf: func(status int) bool {
					mu.Lock()
					defer mu.Unlock()
					reported = append(reported, status)
					return true
				}}}})
				r := gin.New()
				r.GET("/", timeout.New(timeout.WithTimeout(time.Second)), ginthrottle.Middleware(limiter), c.handler)
				assert.Equal(t, c.status, adaptertest.Get(r, "/").Code)
				time.Sleep(time.Minute)
				mu.Lock()
				defer mu.Unlock()
				assert.Equal(t, c.reported, reported, "a status that the client didn't get earns no refund")
			})
		})
	}
}

package adapter

import (
	"cmp"
	"net/http"

	"github.com/throttle/throttle/core"
)

// Serve runs a net/http handler under pass, reports how it ended, and releases the pass.
func Serve(w http.ResponseWriter, pass *core.Pass, next http.Handler) {
	defer pass.Release()
	w = Watch(w, pass)
	if !pass.WantsStatus() {
		next.ServeHTTP(w, pass.Request())
		return
	}
	status := 0
	panicked := true
	defer func() {
		if panicked {
			pass.ReportPanic(status)
		} else {
			pass.Report(cmp.Or(status, http.StatusOK))
		}
	}()
	// Chi has a wrapper too, but its package mounts pprof on http.DefaultServeMux.
	next.ServeHTTP(WatchStatus(w, func(written int) { status = written }), pass.Request())
	panicked = false
}

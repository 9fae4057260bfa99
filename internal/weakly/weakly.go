// Package weakly schedules housekeeping and keeps lists that don't keep their subjects
// alive, so that limiters and stores need no Close.
package weakly

import (
	"time"
	"weak"
)

// After calls f with subject once d has passed, unless subject has been
// collected by then. f must not hold on to subject.
func After[T any](d time.Duration, subject *T, f func(*T)) {
	pointer := weak.Make(subject)
	call := func() {
		if subject := pointer.Value(); subject != nil {
			f(subject)
		}
	}
	// In a testing/synctest bubble, a timer that is due as it is set can crash the
	// race detector: https://go.dev/issue/78156.
	if d <= 0 {
		go call()
		return
	}
	time.AfterFunc(d, call)
}

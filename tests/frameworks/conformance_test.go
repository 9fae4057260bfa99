package frameworks_test

import (
	"testing"

	"github.com/throttle/throttle/conformance"
	"github.com/throttle/throttle/tests/frameworks"
)

func TestMemory(t *testing.T) {
	for name, build := range frameworks.All {
		t.Run(name, func(t *testing.T) { conformance.Run(t, build) })
	}
}

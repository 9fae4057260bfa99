package phone_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/ident/phone"
	"github.com/throttle/throttle/core/internal/key"
)

func TestUnknownRegionFailsNew(t *testing.T) {
	rule := core.Rule{Key: phone.Number(core.Field("phone"), "UK"), Limit: core.FixedWindow(1, time.Minute)}
	_, err := core.New(core.Config{Rules: []core.Rule{rule}})
	assert.ErrorContains(t, err, `unknown region "UK"`)
}

// A reload goes by this to say that a rule starts afresh.
func TestKeysOfTwoRegionsDoNotCountAlike(t *testing.T) {
	us, de := phone.Number(core.Field("phone"), "US"), phone.Number(core.Field("phone"), "DE")
	assert.False(t, key.Key(us).CountsLike(key.Key(de)))
	assert.True(t, key.Key(us).CountsLike(key.Key(core.Public(us))))
}

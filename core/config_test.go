package core_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	keys "github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/stores/memstore"
)

type someChallenger struct{ core.Challenger }

func TestNewNamesTheFieldAndTheMend(t *testing.T) {
	fine := core.FixedWindow(5, time.Minute)
	rules := []core.Rule{{Limit: fine}}
	rule := func(r core.Rule) core.Config { return core.Config{Name: "api", Rules: []core.Rule{r}} }
	limit := func(l core.Limit) core.Config { return rule(core.Rule{Limit: l}) }
	key := func(k core.Key) core.Config { return rule(core.Rule{Key: k, Limit: fine}) }
	plan := func(core.Request) (core.Limit, error) { return fine, nil }
	same := func(text string) (string, error) { return text, nil }

	for _, c := range []struct {
		config      core.Config
		field, mend string
	}{
		{core.Config{}, "Rules", "add one"},
		{core.Config{Rules: rules, Store: memstore.New(memstore.Options{})}, "Name", "name the action"},
		{core.Config{Rules: rules, Name: "a\nb"}, "Name", "printable ASCII"},
		{core.Config{Rules: rules, Name: "api", Store: (*memstore.Store)(nil)}, "Store", "make the store first"},
		{rule(core.Rule{Limit: fine, Challenge: (*someChallenger)(nil)}), "Rules[0].Challenge", "make it first"},
		{core.Config{Rules: rules, Outage: 9}, "Outage", "OutageFallBack"},
		{core.Config{Rules: rules, Headers: 9}, "Headers", "HeadersIETF"},
		{core.Config{Rules: rules, StoreTimeout: 250}, "StoreTimeout", "time.Millisecond"},
		{core.Config{Rules: rules, Secret: "short"}, "Secret", "16"},
		{core.Config{Rules: rules, MaxBodyBytes: -1}, "MaxBodyBytes", "leave it 0"},
		{core.Config{Rules: rules, Name: "api", Observers: []core.Observer{nil}}, "Observers", "leave it out"},
		{core.Config{Rules: rules, ProblemType: "a\x00"}, "ProblemType", "use a URI"},
		{core.Config{Rules: rules, Exempt: []string{"10.0.0.0/8", "0.0.0.0/0"}}, "Exempt[1]", "0.0.0.0/0"},
		{core.Config{Rules: rules, Proxies: core.Proxies{Trusted: []string{"::/0"}}}, "Proxies.Trusted[0]", "::/0"},
		{core.Config{Rules: []core.Rule{{Limit: fine}, {Name: "default", Limit: fine}}}, "Rules[1].Name", "its own Name"},
		{rule(core.Rule{Name: `a"b`, Limit: fine}), "Rules[0].Name", "printable ASCII"},
		{rule(core.Rule{Limit: fine, LimitFunc: plan}), "Rules[0].LimitFunc", "keep one"},
		{rule(core.Rule{Limit: core.Concurrent(1), RefundIf: func(int) bool { return true }}), "Rules[0].RefundIf", "leave RefundIf out"},
		{rule(core.Rule{Limit: core.Concurrent(1), Block: core.Block{For: time.Hour}}), "Rules[0].Block", "a rule with a period"},
		{rule(core.Rule{Limit: fine, Overshoot: -1}), "Rules[0].Overshoot", "or 0"},
		{rule(core.Rule{Limit: core.Concurrent(1), Overshoot: 1}), "Rules[0].Overshoot", "leave Overshoot out"},
		{rule(core.Rule{Limit: fine, Overshoot: 1, Block: core.Block{For: time.Hour}}), "Rules[0].Overshoot", "keep one"},
		{rule(core.Rule{Limit: fine, Block: core.Block{Max: time.Hour}}), "Rules[0].Block.For", "15*time.Minute"},
		{rule(core.Rule{Limit: fine, Block: core.Block{For: time.Hour, Max: time.Minute}}), "Rules[0].Block.Max", "use Block.For"},
		{core.Config{Name: "api", Rules: []core.Rule{
			{Name: "a", Limit: fine, Challenge: someChallenger{}}, {Name: "b", Limit: fine, Challenge: someChallenger{}},
		}}, "Rules[1].Challenge", "keep one"},
		{limit(core.Limit{}), "Rules[0].Limit", "SlidingWindow(60"},
		{limit(core.FixedWindow(-1, time.Minute)), "Rules[0].Limit", "Unlimited()"},
		{limit(core.SlidingWindow(5, 60)), "Rules[0].Limit", "time.Minute"},
		{limit(core.SlidingWindow(5, 11*365*24*time.Hour)), "Rules[0].Limit", "ten years"},
		{limit(core.TokenBucket(5, time.Minute, 0)), "Rules[0].Limit", "use 1 to"},
		{limit(core.TokenBucket(1, 24*time.Hour, 1e6)), "Rules[0].Limit", "raise n"},
		{limit(core.Concurrent(10_001)), "Rules[0].Limit", "at most 10000"},
		{limit(core.CalendarDay(5, "Berlin")), "Rules[0].Limit", "Europe/Berlin"},
		{limit(core.CalendarMonth(5, "")), "Rules[0].Limit", `"UTC"`},
		{key(core.IPPrefix(33, 64)), "Rules[0].Key", "1 to 32"},
		{key(core.Join(core.IP(), core.Header(" x-forwarded-for"))), "Rules[0].Key", "Config.Proxies"},
		{core.Config{
			Proxies: core.Proxies{Hops: 1, Header: "x-my-client"}, Rules: []core.Rule{{Key: core.Header("X-My-Client"), Limit: fine}},
		}, "Rules[0].Key", "use IP()"},
		{key(core.Header("X API")), "Rules[0].Key", "X-API-Key"},
		{key(core.Public(core.Query(""))), "Rules[0].Key", "give the name"},
		{key(core.Field("a..b")), "Rules[0].Key", "a..b"},
		{key(core.Value([]string{})), "Rules[0].Key", "stores under"},
		{key(core.KeyFunc(nil)), "Rules[0].Key", "pass one"},
		{key(core.Join()), "Rules[0].Key", "Global()"},
		{key(core.Identity(core.IP(), same)), "Rules[0].Key", "Field("},
		{key(core.Identity(core.Key(keys.Invalid(errors.New("mine"))), same)), "Rules[0].Key", "mine"},
	} {
		_, err := core.New(c.config)
		assert.ErrorContains(t, err, "throttle: Config."+c.field+": ")
		assert.ErrorContains(t, err, c.mend)
	}
	assert.Panics(t, func() { core.PerIP(5, time.Minute, "junk") })
}

func TestNewCopiesTheConfig(t *testing.T) {
	config := core.Config{Rules: byUser(core.FixedWindow(1, time.Hour)), Exempt: []string{"10.0.0.1"}}
	a := newApp(config)
	require.Empty(t, config.Rules[0].Name)
	config.Rules[0].Limit, config.Exempt[0] = core.Unlimited(), "192.0.2.1"
	a.Rules()[0].Limit = core.Unlimited()
	assert.Equal(t, 1, a.admitted("user=a", 3))
}

package core_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	keys "github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/internal/testkit/remote"
)

func oneAnHour(key core.Key) *app {
	return newApp(core.Config{Rules: []core.Rule{{Key: key, Limit: core.FixedWindow(1, time.Hour)}}})
}

type (
	userKey  struct{}
	redacted string
)

func (redacted) String() string { return "***" }

func withUser(value any) *http.Request {
	return httptest.NewRequestWithContext(context.WithValue(context.Background(), userKey{}, value), http.MethodGet, "/", nil)
}

func TestValueKinds(t *testing.T) {
	a := oneAnHour(core.Value(userKey{}))
	require.Equal(t, 200, a.serve(withUser("42")).Code)
	for _, same := range []any{42, int8(42), uint64(42), 42.0, float32(42), json.Number("42"), new(42), new("42"), redacted("42")} {
		assert.Equal(t, 429, a.serve(withUser(same)).Code, "%T", same)
	}
	assert.Equal(t, 200, a.serve(withUser(redacted("43"))).Code, "a String method that hides the value doesn't merge users")
	assert.Equal(t, 200, a.serve(withUser(netip.MustParseAddr("192.0.2.1"))).Code)
	assert.Equal(t, 429, a.serve(withUser("192.0.2.1")).Code, "a Stringer is its text")

	assert.Equal(t, 200, a.serve(withUser(nil)).Code, "the stand-in address is apart from equal text")
	for _, missing := range []any{"", (*int)(nil), (*netip.Addr)(nil)} {
		assert.Equal(t, 429, a.serve(withUser(missing)).Code, "%T", missing)
	}
	assert.Equal(t, 1, a.logged("after authentication"))

	wrong := []any{42.5, math.NaN(), math.Inf(1), 1e300, true, []byte("hunter2"), struct{ Password string }{"hunter2"}}
	for _, value := range wrong {
		response := a.serve(withUser(value))
		assert.Equal(t, 500, response.Code, "%T", value)
		assert.NotContains(t, response.Body.String(), "store a string")
	}
	assert.Equal(t, len(wrong), a.logged("a rule failed"))
	assert.Zero(t, a.logged("hunter2"))
}

func TestSpellingsOfOneValue(t *testing.T) {
	for name, c := range map[string]struct {
		key       core.Key
		header    string
		spellings []string
		other     string
	}{
		"bearer": {core.Header("authorization"), "Authorization", []string{"Bearer abc", "bearer  abc", "BEARER\tabc ", "abc"}, "Bearer ABC"},
		"basic":  {core.Header("Authorization"), "Authorization", []string{"Basic YTpi", "basic   YTpi"}, "Basic YTpj"},
		"cookie": {core.Cookie("s"), "Cookie", []string{"s=abc", `s="abc"`, "s=a%62c", "x=1; s=abc; s=abc"}, "s=abd"},
		"host":   {core.Header("Host"), "Host", []string{"a.example", "A.Example:443", "a.example."}, "b.example"},
	} {
		a := oneAnHour(c.key)
		send := func(value string) int {
			r := httptest.NewRequest(http.MethodGet, "/", nil)
			if c.header == "Host" {
				r.Host = value
			} else {
				r.Header.Set(c.header, value)
			}
			return a.serve(r).Code
		}
		require.Equal(t, 200, send(c.spellings[0]), name)
		for _, spelling := range c.spellings[1:] {
			assert.Equal(t, 429, send(spelling), spelling)
		}
		assert.Equal(t, 200, send(c.other), name)
	}
}

func TestSpellingsOfOneInteger(t *testing.T) {
	for _, key := range []core.Key{core.Query("id"), core.Field("id"), core.Param("id")} {
		a := oneAnHour(key)
		var statuses []int
		for _, id := range []string{"42", "042", "+42", " 0042", "420"} {
			r := httptest.NewRequest(http.MethodGet, "/?id="+url.QueryEscape(id), nil)
			r.SetPathValue("id", id)
			statuses = append(statuses, a.serve(r).Code)
		}
		assert.Equal(t, []int{200, 429, 429, 429, 200}, statuses, keys.Key(key).Labels())
	}
}

func TestMissingIdentityIsNamed(t *testing.T) {
	a := oneAnHour(core.Identity(core.Field("username"), func(name string) (string, error) { return name, nil }))
	response := a.serve(httptest.NewRequest(http.MethodPost, "/?user=a", nil))
	assert.Equal(t, 400, response.Code)
	assert.Contains(t, response.Body.String(), "Field username is missing")
}

func TestPartsCannotRunTogether(t *testing.T) {
	a := oneAnHour(core.Join(core.Query("a"), core.Query("b")))
	for _, query := range []string{"a=x:y&b=z", "a=x&b=y:z", "a=xt%01y&b=z", "a=x&b=yt%01z", "a=x", "b=x", "a=" + strings.Repeat("x", 1<<20)} {
		assert.Equal(t, 1, a.admitted(query, 2))
	}
}

// A shared store's counters are found by these IDs, so no release may change them.
func TestCounterIDsAreStable(t *testing.T) {
	for want, config := range map[string]core.Config{
		"66a4b1b942798c7b640d45c7cb7e816c": {Rules: []core.Rule{{Limit: core.SlidingWindow(5, time.Minute)}}},
		"1cd03d6017e65d20e06dbcaca830a3e5": {Rules: []core.Rule{{Name: "r", Key: core.Join(core.Query("user"), core.Query("none")), Limit: core.CalendarMonth(5, "Europe/Berlin")}}},
		"ca8fadb340db93ab1a5d9bbcd21d5a8b": {Secret: "0123456789abcdef", Rules: []core.Rule{{Key: core.Global(), Limit: core.Concurrent(5)}}},
	} {
		store := remote.New(t)
		config.Store = store
		newApp(config).get("user=a")
		assert.Equal(t, want, hex.EncodeToString(store.Charges()[0][:]))
	}
}

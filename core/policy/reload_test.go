package policy_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/ident/phone"
	"github.com/throttle/throttle/core/internal/metrics"
	"github.com/throttle/throttle/core/policy"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

func hourly(n int) string { return api(fmt.Sprintf("limit: %d/hour", n)) }

func TestReloadIsAllOrNothing(t *testing.T) {
	with := func(n int, login string) string { return hourly(n) + "  login:\n    rules: " + login + "\n" }
	good := with(5, "{routes: POST /login, limit: 2/hour}")
	a := load(t, good+"  spare: {preset: api}\n")
	require.NoError(t, a.CheckRoutes([]core.Endpoint{{Method: "POST", Path: "/login"}}))
	require.Equal(t, []int{5, 2}, []int{a.admitted("api", "GET /"), a.admitted("login", "POST /login")})
	require.NoError(t, a.reload(good), "a limiter that isn't in use may go")
	version := fmt.Sprintf("%x", sha256.Sum256([]byte(good)))[:12]
	a.logged()

	for text, want := range map[string]string{
		"":        "the file is empty",
		hourly(9): `limits.yaml:1: limiters: "login" is missing, and the program uses it`,
		with(9, "{limit: 2/hour, block: {for: 1h, max: 1m}}"): "limits.yaml:6: limiters.login.rules.block.max",
		with(9, "{routes: POST /logni, limit: 2/hour}"):       `limits.yaml:6: limiters.login.rules.routes: "POST /logni" matches no route; the nearest is "POST /login"`,
		with(9, "{routes: POST /login, lim"):                  "not valid YAML",
		"gone":                                                "no such file",
	} {
		if a.save(text); text == "gone" {
			require.NoError(t, os.Remove(a.path))
		}
		require.ErrorContains(t, a.Reload(), want)
		require.ErrorContains(t, a.Reload(), want)
		assert.ErrorContains(t, a.Err(), want)
		assert.Len(t, a.logged(), 1, want)
		assert.Equal(t, version, a.Version())
		assert.Equal(t, []int{5, 2}, []int{a.limit("api"), a.limit("login")})
	}

	require.NoError(t, a.reload(good))
	assert.NoError(t, a.Err())
	require.NoError(t, a.Reload())
	assert.Len(t, a.logged(), 1, "the mending is logged, and an unchanged file isn't")
	require.NoError(t, a.reload(with(9, "{limit: 3/hour}")+"  new: {preset: upload}\n"))
	assert.Contains(t, a.logged()[0], "unused_limiters=[new]")
	assert.Equal(t, []int{4, 1, 10}, []int{a.admitted("api", "GET /"), a.admitted("login", "POST /login"), a.admitted("new", "GET /")})
}

func TestNoCutOfAFileWithAnEndMarkIsApplied(t *testing.T) {
	whole := api("{name: a, limit: 5/hour}", "name: b\n        limit: 60/minute burst 10") + "..."
	a := load(t, strings.ReplaceAll(whole+"\n", "\n", "\r\n"))
	for cut := range len(whole) {
		require.Error(t, a.reload(whole[:cut]), "%q", whole[:cut])
	}
	require.NoError(t, a.reload(whole))
}

func TestReloadLogsWhatChangedAndWhatStartsAfresh(t *testing.T) {
	const plans = "plan_by: {header: Plan}, limit: 1/hour, plans: "
	for _, c := range []struct{ before, after, changed, afresh string }{
		{"limit: 3/hour", "limit: 3 per 60m", "limit: 3/hour -> 3 per 60m", ""},
		{"limit: 3/hour", "limit: 3/day", "limit: 3/hour -> 3/day", "api.r"},
		{"limit: 3/hour", "limit: 3/hour fixed", "limit: 3/hour -> 3/hour fixed", "api.r"},
		{"limit: 3/hour", "limit: 3/hour, key: IP", "key: added IP", ""},
		{"limit: 3/hour", "limit: 3/hour, key: {ip_prefix: {v4: 24}}", "key: added {ip_prefix: {v4: 24}}", "api.r"},
		{"limit: 3/hour, key: tenant", "limit: 3/hour, key: user", "key: tenant -> user", "api.r"},
		{"limit: 3/hour, key: tenant", "limit: 3/hour, key: {public: tenant}", "key: tenant -> {public: tenant}", ""},
		{"limit: 3/hour, routes: [/a, /b]", "limit: 3/hour, routes: [/a, /c]", `routes: added [\"/c\"], removed [\"/b\"]`, ""},
		{"limit: 3/hour, block: 1m", "limit: 3/hour", "block: removed", ""},
		{plans + "{pro: 3/hour}", plans + "{pro: 3/day}", "plans.pro: 3/hour -> 3/day", `api.r (plan pro)`},
	} {
		a := load(t, api("{name: other, limit: unlimited}", "{name: r, "+c.before+"}"))
		send := func() int { return a.admitted("api", "GET /a", "Tenant", "t", "User", "u", "Plan", "pro") }
		require.Equal(t, 3, send())
		require.NoError(t, a.reload(api("{name: r, "+c.after+"}", "{name: other, limit: unlimited}")))
		line := a.logged()[0]
		assert.Contains(t, line, `changed="[limiters.api.rules.r.`+c.changed+`]"`)
		_, afresh, _ := strings.Cut(line, "afresh=")
		assert.Equal(t, c.afresh, strings.Trim(afresh, `"[]`), c.after)
		assert.Equal(t, c.afresh != "", send() == 3, "the log tells the truth about %s", c.after)
	}
}

func TestReloadKnowsWhichKeysCountAlike(t *testing.T) {
	type tenantKey int
	upTo := func(n int) core.Key {
		return core.Identity(core.Query("name"), func(name string) (string, error) { return name[:n], nil })
	}
	o := options()
	o.Keys = map[string]core.Key{
		"short": upTo(1), "long": upTo(5),
		"first": core.Value(tenantKey(1)), "second": core.Value(tenantKey(2)),
		"name": ident.Username(core.Query("name")),
		"us":   phone.Number(core.Query("to"), "US"), "de": phone.Number(core.Query("to"), "DE"),
	}
	o.Keys["brief"] = o.Keys["short"]
	byKey := func(key string) string { return api("{name: r, limit: 3/hour, key: " + key + "}") }
	login := "limiters: {api: {preset: {name: login, account: {email: {field: email}}, devices: browsers}}}"
	for _, c := range []struct{ before, after, afresh string }{
		{byKey("short"), byKey("long"), "[api.r]"},
		{byKey("first"), byKey("second"), "[api.r]"},
		{byKey("{username: {query: name}}"), byKey("{email: {query: name}}"), "[api.r]"},
		{byKey("us"), byKey("de"), "[api.r]"},
		{byKey("short"), byKey("brief"), "[]"},
		{byKey("name"), byKey("{username: {query: name}}"), "[]"},
		{login, login + " # again", "[]"},
	} {
		a := &app{t: t, path: filepath.Join(t.TempDir(), "limits.yaml")}
		a.save(c.before)
		o.Logger = slog.New(slog.NewTextHandler(a, nil))
		var err error
		a.Policy, err = policy.Load(a.path, o)
		require.NoError(t, err)
		a.Limiter("api")
		require.NoError(t, a.reload(c.after))
		assert.Contains(t, a.logged()[0], "afresh="+c.afresh, c.after)
	}
}

func TestWatchSurvivesEveryWayOfSaving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := load(t, hourly(1))
		dir := filepath.Dir(a.path)
		go a.Watch(t.Context())
		replace := func(name string, create func(temporary string) error) {
			require.NoError(t, create(filepath.Join(dir, "temporary")))
			require.NoError(t, os.Rename(filepath.Join(dir, "temporary"), filepath.Join(dir, name)))
		}
		configMap := func(text string) {
			data := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(data, "limits.yaml"), []byte(text), 0o600))
			replace("..data", func(name string) error { return os.Symlink(data, name) })
		}
		for i, save := range []func(text string){
			a.save,
			func(text string) { // slowly, and every part is a valid file
				for n := range 5 {
					a.save(hourly(100 + n))
					time.Sleep(900 * time.Millisecond)
				}
				a.save(text)
			},
			func(text string) {
				replace("limits.yaml", func(name string) error { return os.WriteFile(name, []byte(text), 0o600) })
			},
			func(text string) {
				require.NoError(t, os.Remove(a.path))
				time.Sleep(900 * time.Millisecond)
				a.save(text)
			},
			func(text string) {
				configMap(text)
				replace("limits.yaml", func(name string) error { return os.Symlink("..data/limits.yaml", name) })
			},
			configMap,
		} {
			require.Equal(t, i+1, a.limit("api"))
			time.Sleep(250 * time.Millisecond)
			save(hourly(i + 2))
			time.Sleep(3 * time.Second)
			assert.Equal(t, i+2, a.limit("api"))
			assert.Len(t, a.logged(), 1, i)
		}

		for _, spoil := range []func(){func() { a.save("") }, func() { require.NoError(t, os.Remove(a.path)) }} {
			spoil()
			time.Sleep(time.Minute)
			assert.Error(t, a.Err())
			assert.Len(t, a.logged(), 1)
			assert.Equal(t, 7, a.limit("api"))
		}
		a.save(hourly(7))
		time.Sleep(3 * time.Second)
		assert.NoError(t, a.Err())
	})
}

// A meter keeps the counts that prommetrics and otelthrottle export.
type meter struct{ set metrics.Set }

func (m *meter) Observe(limiter *core.Limiter) core.Hooks {
	return m.set.Observe(limiter, func(*metrics.Metric, string) func(context.Context, float64) {
		return func(context.Context, float64) {}
	})
}

func (m *meter) series() (count int) {
	m.set.Collect(func(*metrics.Metric, float64, ...string) { count++ })
	return count
}

func TestAThousandReloadsUnderTraffic(t *testing.T) {
	const reloads, clients, limit = 1000, 4, 3000
	version := func(i int) string {
		rules := []string{
			fmt.Sprintf("{name: quota, routes: [/a, /b%d], limit: %d/day}", i, limit),
			fmt.Sprintf("{name: passing-%d, routes: /elsewhere, limit: 1/hour}", i),
		}
		return api(rules[i%2], rules[1-i%2])
	}
	heap := func() int64 {
		runtime.GC()
		runtime.GC() // the second empties sync.Pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	memory := func() stores.Store { return memstore.New(memstore.Options{}) }
	for name, store := range map[string]stores.Store{"memory": memory(), "shared": struct{ stores.Store }{memory()}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // which fails if a goroutine is left
				a := load(t, version(0))
				counts := new(meter)
				var err error
				a.Policy, err = policy.Load(a.path, policy.Options{
					Store: store, Observers: []core.Observer{counts}, Logger: slog.New(slog.DiscardHandler),
				})
				require.NoError(t, err)
				var admitted atomic.Int64
				var before int64
				var series int
				for i := 1; i <= reloads; i++ {
					a.save(version(i))
					var traffic sync.WaitGroup
					for range clients {
						traffic.Go(func() {
							if a.send("api", "GET /a").Code == http.StatusOK {
								admitted.Add(1)
							}
						})
					}
					assert.NoError(t, a.Reload())
					traffic.Wait()
					if i == 100 {
						before = heap()
						series = counts.series()
					}
				}
				assert.EqualValues(t, limit, admitted.Load())
				assert.Less(t, heap()-before, int64(200<<10), "a kept file or rule set would take over 1 KiB")
				assert.Equal(t, series, counts.series())
				runtime.KeepAlive(a)
			})
		})
	}
}

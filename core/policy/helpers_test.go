package policy_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/device"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/policy"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
)

func options() policy.Options {
	const secret = "0123456789abcdef0123456789abcdef"
	shared := memstore.New(memstore.Options{})
	fromHeader := func(name string) core.Key {
		return core.KeyFunc(func(r core.Request) (string, error) { return r.HTTP().Header.Get(name), nil })
	}
	return policy.Options{
		Stores: map[string]stores.Store{"one": shared, "same": shared, "other": memstore.New(memstore.Options{})},
		Keys:   map[string]core.Key{"tenant": fromHeader("Tenant"), "user": fromHeader("User")},
		LimitFuncs: map[string]func(core.Request) (core.Limit, error){
			"contract": func(core.Request) (core.Limit, error) { return core.ParseLimit("7/hour") },
		},
		Costs: map[string]func(core.Request) (int, error){
			"bytes": func(core.Request) (int, error) { return 3, nil },
		},
		Skips: map[string]func(core.Request) bool{
			"internal": func(r core.Request) bool { return r.HTTP().Header.Get("Internal") != "" },
		},
		Challenges: map[string]core.Challenger{"captcha": struct{ core.Challenger }{}}, // never asked
		Devices: map[string]*device.Devices{
			"browsers": device.MustNew(device.Options{Secrets: []string{secret}, Normalize: ident.NormalizeUsername}),
		},
	}
}

// An app is a policy with its file and its log.
type app struct {
	*policy.Policy
	t    *testing.T
	path string

	mu  sync.Mutex
	log bytes.Buffer
}

func tryLoad(t *testing.T, text string) (a *app, err error) {
	a = &app{t: t, path: filepath.Join(t.TempDir(), "limits.yaml")}
	a.save(text)
	o := options()
	o.Logger = slog.New(slog.NewTextHandler(a, nil))
	a.Policy, err = policy.Load(a.path, o)
	return a, err
}

func load(t *testing.T, text string) *app {
	a, err := tryLoad(t, text)
	require.NoError(t, err)
	return a
}

// api returns a file of one limiter, whose first rule is on line 4.
func api(rules ...string) string {
	return "limiters:\n  api:\n    rules:\n      - " + strings.Join(rules, "\n      - ") + "\n"
}

func (a *app) save(text string) { require.NoError(a.t, os.WriteFile(a.path, []byte(text), 0o600)) }

func (a *app) reload(text string) error {
	a.save(text)
	return a.Reload()
}

func (a *app) Write(line []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.Write(line)
}

// logged returns the lines since its last call.
func (a *app) logged() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer a.log.Reset()
	return strings.FieldsFunc(a.log.String(), func(r rune) bool { return r == '\n' })
}

func (a *app) limit(limiter string) int { return int(a.Limiter(limiter).Rules()[0].Limit.N()) }

// send takes a route such as "GET /items", and headers as names and values.
func (a *app) send(limiter, route string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(context.Background(), method, path, nil)
	r.Pattern = path
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	a.Limiter(limiter).Admit(w, core.NewRequest(r, nil, nil))
	return w
}

// admitted sends 30 requests.
func (a *app) admitted(limiter, route string, headers ...string) (count int) {
	for range 30 {
		if a.send(limiter, route, headers...).Code == http.StatusOK {
			count++
		}
	}
	return count
}

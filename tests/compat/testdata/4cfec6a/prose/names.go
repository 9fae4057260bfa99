package main

import (
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	echov5 "github.com/labstack/echo/v5"

	"github.com/throttle/throttle/conformance"
	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/admin"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/preset"
	"github.com/throttle/throttle/core/retry"
	"github.com/throttle/throttle/echothrottle"
	"github.com/throttle/throttle/echothrottle/echo5"
	"github.com/throttle/throttle/ginthrottle"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/kvstore"
	"github.com/throttle/throttle/stores/memcachestore"
	"github.com/throttle/throttle/stores/pgstore"
)

// These functions only have to compile.

func _(store stores.Store, logger *slog.Logger, challenger core.Challenger) (*core.Limiter, error) {
	_ = []core.Outage{core.OutageFallBack, core.OutageRefuse, core.OutageAdmit}
	_ = []core.Headers{core.HeadersXRateLimit, core.HeadersIETF, core.HeadersBoth, core.HeadersNone}
	_ = []core.Key{
		core.IPPrefix(24, 48), core.Header("h"), core.Query("q"), core.Cookie("c"),
		core.KeyFunc(func(core.Request) (string, error) { return "", core.BadRequest("no") }),
		core.Identity(core.Field("f"), func(text string) (string, error) { return text[:ident.MaxLength], nil }),
		ident.Email(core.Field("f")), ident.EmailWithoutTag(core.Field("f")),
	}
	return core.New(core.Config{
		Store: store, Outage: core.OutageRefuse, StoreTimeout: time.Second, Secret: "secret",
		Proxies: core.Proxies{Hops: 2}, Exempt: []string{"192.0.2.0/24"}, Skip: core.IsPreflight, MaxBodyBytes: 1 << 20,
		Headers: core.HeadersBoth, ProblemType: "about:blank", Logger: logger,
		Rules: []core.Rule{{Skip: core.IsPreflight, Challenge: challenger, HideQuota: true, Shadow: true}},
	})
}

func _(r core.Request, d core.Decision, p *core.Problem) {
	var (
		_ *http.Request     = r.HTTP()
		_ string            = r.Route() + r.Param("id")
		_ netip.Addr        = r.ClientIP()
		_ time.Duration     = d.RetryAfter
		_ []core.Quota      = d.Quotas
		_ error             = d.Refund()
		_ error             = p
		_ string            = p.Type + p.Title + p.Detail + p.Code
		_ []string          = p.ViolatedPolicies
		_ map[string]string = p.Challenge
	)
}

func _(limiter *core.Limiter) {
	_ = []gin.HandlerFunc{ginthrottle.Middleware(limiter), ginthrottle.MiddlewareWithErrors(limiter)}
	_ = []echo.MiddlewareFunc{echothrottle.Middleware(limiter), echothrottle.MiddlewareWithErrors(limiter)}
	_ = []echov5.MiddlewareFunc{echo5.Middleware(limiter), echo5.MiddlewareWithErrors(limiter)}
}

func _(t *testing.T, r *http.Request, open func(*testing.T) stores.Store) {
	conformance.RunWithStore(t, func(app conformance.App) http.Handler {
		var _ any = app.User(r)
		return nil
	}, open)
}

func _(ctx context.Context, issuer *challenge.Issuer, logger *slog.Logger) (bool, error) {
	_ = []core.Config{preset.API(), preset.Upload()}
	_ = preset.LoginOptions{RefundIf: func(status int) bool { return status == http.StatusOK }}
	_ = admin.Config{TrustedOrigins: []string{"http://example.com"}, Logger: logger}
	_ = retry.Options{MaxAttempts: 1, MaxWait: time.Minute}
	_ = challenge.Options{Budget: challenge.Budget{PerClient: 10, Total: 10_000}}
	_ = challenge.HostedOptions{Provider: challenge.HCaptcha, Timeout: time.Second, Budget: challenge.Budget{}}
	_ = challenge.HostedOptions{Provider: challenge.ReCAPTCHA, MinScore: 0.5}
	return issuer.Check(ctx, core.Scope{}, "token", "answer")
}

func _(db *sql.DB, cache *memcache.Client) {
	var _ string = pgstore.New(db, pgstore.Options{Schema: "s", Prefix: "p", MaxConns: 2}).SchemaSQL()
	var _ stores.Store = memcachestore.New(cache, memcachestore.Options{Prefix: "p"})
}

// backend and store have the released methods and no more.
type backend struct{}

func (backend) Capacity() kvstore.Capacity { return kvstore.Capacity{Updates: 2, OneID: true} }
func (backend) Node(stores.ID) string      { return "node" }

func (backend) Update(_ context.Context, batch kvstore.Batch) error {
	var _ time.Duration = batch.MaxWait
	for _, write := range batch.Change(kvstore.Clock{Now: time.Now(), Local: true}, [][]byte{nil}) {
		var _ time.Duration = write.TTL
	}
	return kvstore.ErrConflict
}

type store struct{}

func (store) Apply(context.Context, []stores.Op) error { return nil }

var (
	_ kvstore.ShardedBackend = backend{}
	_                        = []stores.Store{store{}, kvstore.New(backend{})}
)

package main

import (
	"cmp"
	"net/http"

	"github.com/throttle/throttle/core"
)

// A webContext is the context of a made-up framework.
type webContext struct {
	w      http.ResponseWriter
	r      *http.Request
	route  string
	params map[string]string
	values map[any]any
	status int
}

// framework has the released methods and no more, so core.Framework can't grow.
type framework struct{}

func (framework) Route(c any) string              { return c.(*webContext).route }
func (framework) Param(c any, name string) string { return c.(*webContext).params[name] }
func (framework) Value(c, key any) any            { return c.(*webContext).values[key] }

var _ core.Framework = framework{}

// adapt follows "Writing an adapter" in docs/adapters.md.
func adapt(limiter *core.Limiter, c *webContext, next func(*webContext)) {
	var pass *core.Pass
	pass, ok := limiter.Admit(c.w, core.NewRequest(c.r, framework{}, c))
	if !ok {
		return
	}
	if pass == nil {
		next(c)
		return
	}
	defer pass.Release()
	c.r = pass.Request()
	panicked := true
	if pass.WantsStatus() {
		defer func() {
			if panicked {
				pass.ReportPanic(c.status)
			} else {
				pass.Report(cmp.Or(c.status, http.StatusOK))
			}
		}()
	}
	next(c)
	panicked = false
}

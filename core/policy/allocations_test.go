//go:build !race

package policy_test

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/core"
)

func TestAllocationsAreNoMoreWithConditionsAndPlansByRoute(t *testing.T) {
	allocations := func(text string) float64 {
		limiter := load(t, text+"    headers: none\n").Limiter("api")
		w := httptest.NewRecorder()
		r := served("/items/7")
		r.Pattern = "GET /Items/{itemID}"
		return testing.AllocsPerRun(200, func() { limiter.Admit(w, core.NewRequest(r, nil, nil)) })
	}
	assert.LessOrEqual(t,
		allocations(api(`{limit: 0/s, plan_by: route, plans: {"/Items/:id": 9999/s}, only: {from: 192.0.2.1}}`)+
			"    skip: [{routes: [GET /healthz, /static/*]}, {has: user}]\n"),
		allocations(api("limit: 9999/s")))
}

package policy_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

func TestOnlyASecondSpellingOfAPlanChangesItsKey(t *testing.T) {
	const rule = "{key: {header: Model}, limit: 3/hour"
	a := load(t, api(rule+"}"))
	for _, model := range []string{"Big-1", "small"} {
		require.Equal(t, 3, a.admitted("api", "GET /", "Model", model))
	}
	require.NoError(t, a.reload(api(rule+", plan_by: {header: Model}, plans: {Big-1: 5/hour}}")))
	assert.Contains(t, a.logged()[0], `afresh="[api.default (other spellings of Big-1)]"`)
	assert.Equal(t, 2, a.admitted("api", "GET /", "Model", "BIG-1"), "it goes on from the file's spelling")
	assert.Equal(t, 0, a.admitted("api", "GET /", "Model", "Big-1"))
	assert.Equal(t, 0, a.admitted("api", "GET /", "Model", "small"))
	assert.Equal(t, 3, a.admitted("api", "GET /", "Model", "SMALL"), "it is no plan's name")

	require.NoError(t, a.reload(api(rule+", plan_by: {header: Model}, plans: {Big-1: 6/hour}}")))
	assert.Contains(t, a.logged()[0], "afresh=[]")
	assert.Equal(t, 1, a.admitted("api", "GET /", "Model", "big-1"))

	require.NoError(t, a.reload(api(rule+", plan_by: {header: Model}, plans: {big-1: 6/hour}}")))
	assert.Contains(t, a.logged()[0], `afresh="[api.default (value big-1)]"`)
	assert.Equal(t, 6, a.admitted("api", "GET /", "Model", "Big-1"))
}

func TestSpellingsShareACounterOnlyWhereTheyPickSomething(t *testing.T) {
	for fields, second := range map[string]int{
		"key: [ip, {public: user}], plan_by: user, plans: {ann: 2/hour}":                 0,
		"key: {header: User}, plan_by: {username: {header: User}}, plans: {ann: 2/hour}": 0,
		"key: {header: User}, only: {key: {header: User}, is: ann}":                      0,
		"key: user, plan_by: tenant, plans: {ann: 2/hour}":                               2,
	} {
		a := load(t, api("{limit: 2/hour, "+fields+"}"))
		assert.Equal(t, 2, a.admitted("api", "GET /", "User", "ann"), fields)
		assert.Equal(t, second, a.admitted("api", "GET /", "User", "ANN"), fields)
	}
}

func TestPlansByRoute(t *testing.T) {
	a := load(t, api(`{key: route, plan_by: route, limit: 1/hour, plans: {
		"/a/:id": 2/hour, "/a/{slug}": 3/hour, /files/*: 4/hour}}`))
	for pattern, want := range map[string]string{
		"GET /a/{n}": "2", "/a/{slug}": "3", "/files/": "4", "/files/{path...}": "4", "/files/x": "1",
	} {
		r := served("/x")
		r.Pattern = pattern
		w := httptest.NewRecorder()
		a.Limiter("api").Admit(w, core.NewRequest(r, nil, nil))
		assert.Equal(t, want, w.Header().Get("X-RateLimit-Limit"), pattern)
	}

	router := []core.Endpoint{{Method: http.MethodGet, Path: "/a/{n}"}, {Path: "/files/x"}}
	assert.ErrorContains(t, a.CheckRoutes(router), `:5: limiters.api.rules[0].plans./files/*: "/files/*" is none of`)
	assert.NoError(t, a.CheckRoutes(append(router, core.Endpoint{Path: "/files/*name", Syntax: core.SyntaxColons})))
}

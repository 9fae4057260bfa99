package libraries

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
)

// refusals returns a 429 of each kind, by name.
func refusals(t *testing.T) map[string]*httptest.ResponseRecorder {
	one := core.SlidingWindow(1, time.Minute)
	puzzles := challenge.MustNew(challenge.Options{Puzzle: func(context.Context) (challenge.Puzzle, error) {
		return challenge.Puzzle{Answer: "abcdef"}, nil
	}})
	all := map[string]*httptest.ResponseRecorder{}
	for name, config := range map[string]core.Config{
		"plain":      {Rules: []core.Rule{{Limit: one}}},
		"banned":     {Rules: []core.Rule{{Limit: one}}},
		"two rules":  {Rules: []core.Rule{{Name: "a", Limit: one}, {Name: "b", Limit: core.CalendarDay(1, "UTC")}}, Headers: core.HeadersBoth},
		"hidden":     {Rules: []core.Rule{{Limit: one, HideQuota: true}}, ProblemType: "/problems/slow-down"},
		"never fits": {Rules: []core.Rule{{Limit: core.FixedWindow(0, time.Millisecond)}}},
		"challenged": {Rules: []core.Rule{{Limit: one, Challenge: puzzles}}, Name: "login"},
	} {
		limiter := core.MustNew(config)
		if name == "banned" {
			require.NoError(t, limiter.Ban(t.Context(), "192.0.2.1", 0, ""))
		}
		for range 2 {
			all[name] = httptest.NewRecorder()
			limiter.Admit(all[name], core.NewRequest(httptest.NewRequest(http.MethodGet, "/", nil), nil, nil))
		}
		require.Equal(t, http.StatusTooManyRequests, all[name].Code, name)
	}
	return all
}

// member follows a path of names through maps.
func member(value any, path ...string) map[string]any {
	for _, name := range path {
		value = value.(map[string]any)[name]
	}
	fields, _ := value.(map[string]any)
	return fields
}

func TestOpenAPIDescribesRealRefusals(t *testing.T) {
	document, compiler := readYAML(t, "../../docs/openapi.yaml"), jsonschema.NewCompiler()
	compiler.AssertFormat()
	require.NoError(t, compiler.AddResource("openapi", document))
	response := member(document, "components", "responses", "TooManyRequests")
	problem := member(document, "components", "schemas", "RateLimitProblem", "properties")

	// Both hold names of headers, of the body's members, and its error codes.
	described, sent := map[string]bool{"Cache-Control": true, "Content-Type": true}, map[string]bool{}
	for name := range member(response, "headers") {
		described[http.CanonicalHeaderKey(name)] = true
	}
	for name := range problem {
		described[name] = true
	}
	for _, code := range member(problem, "error")["enum"].([]any) {
		described[code.(string)] = true
	}

	var answers map[string]*httptest.ResponseRecorder
	synctest.Test(t, func(t *testing.T) { answers = refusals(t) })
	for kind, w := range answers {
		media := strings.ReplaceAll(w.Header().Get("Content-Type"), "/", "~1")
		schema, err := compiler.Compile("openapi#/components/responses/TooManyRequests/content/" + media + "/schema")
		require.NoError(t, err, kind)
		var body map[string]any
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &body), kind)
		require.NoError(t, schema.Validate(body), kind)
		for _, name := range slices.Concat(slices.Collect(maps.Keys(body)), slices.Collect(maps.Keys(w.Header())), []string{body["error"].(string)}) {
			sent[name] = true
		}

		for name, header := range member(response, "headers") {
			ref, text := member(header)["$ref"].(string), w.Header().Get(name)
			if text == "" {
				assert.Nil(t, member(document, strings.Split(ref, "/")[1:]...)["required"], "%s lacks %s", kind, name)
				continue
			}
			var value any = text
			if number, err := strconv.ParseInt(text, 10, 64); err == nil {
				value = number
			}
			assert.NoError(t, compiler.MustCompile("openapi"+ref+"/schema").Validate(value), "%s: %s", kind, name)
		}
	}
	assert.Equal(t, described, sent)

	example, err := json.Marshal(member(response, "content", "application/problem+json", "example"))
	require.NoError(t, err)
	assert.JSONEq(t, answers["plain"].Body.String(), string(example))
}

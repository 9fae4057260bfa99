package libraries

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/device"
	"github.com/throttle/throttle/core/ident"
	"github.com/throttle/throttle/core/policy"
)

const policySchema = "../../core/policy/schema.json"

func readYAML(t *testing.T, path string) (document any) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &document))
	return document
}

// eachMap visits every map in a document, with the name that it or its list has.
func eachMap(name string, value any, visit func(name string, fields map[string]any)) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			eachMap(name, item, visit)
		}
	case map[string]any:
		visit(name, value)
		for _, field := range slices.Sorted(maps.Keys(value)) {
			eachMap(field, value[field], visit)
		}
	}
}

// policyLoader loads a document from JSON.
func policyLoader(t *testing.T) func(document any) error {
	path := filepath.Join(t.TempDir(), "limits.json")
	options := policy.Options{
		Keys:       map[string]core.Key{"tenant": core.Value("tenant"), "plan": core.Value("plan")},
		LimitFuncs: map[string]func(core.Request) (core.Limit, error){"contract": func(core.Request) (core.Limit, error) { return core.Unlimited(), nil }},
		Costs:      map[string]func(core.Request) (int, error){"bytes": func(core.Request) (int, error) { return 1, nil }},
		Skips:      map[string]func(core.Request) bool{"internal": core.IsPreflight},
		Challenges: map[string]core.Challenger{"captcha": struct{ core.Challenger }{}}, // never asked
		Devices: map[string]*device.Devices{
			"browsers": device.MustNew(device.Options{Secrets: []string{"0123456789abcdef"}, Normalize: ident.NormalizeUsername}),
		},
	}
	return func(document any) error {
		text, err := json.Marshal(document)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, text, 0o600))
		_, err = policy.Load(path, options)
		return err
	}
}

func TestPolicySchemaAgreesWithTheLoader(t *testing.T) {
	t.Parallel()
	schema, err := jsonschema.NewCompiler().Compile(policySchema)
	require.NoError(t, err)
	load, document := policyLoader(t), readYAML(t, "../../core/policy/testdata/everything.yaml")
	for _, good := range []any{document, readYAML(t, "../../examples/policy/limits.yaml")} {
		require.NoError(t, load(good))
		require.NoError(t, schema.Validate(good))
	}

	// The loader lists a map's fields when it meets an unknown one.
	inLoader, inSchema := map[string]bool{}, map[string]bool{}
	eachMap("", document, func(name string, fields map[string]any) {
		saved := maps.Clone(fields)
		defer func() { clear(fields); maps.Copy(fields, saved) }()
		if len(fields) == 1 {
			clear(fields) // a key has only one
		}
		fields["unheard_of"] = 1
		assert.Error(t, schema.Validate(document), name)
		if _, names, ok := strings.Cut(fmt.Sprint(load(document)), "no such field; use one of "); ok {
			names, _, _ = strings.Cut(names, ";")
			inLoader[names] = true
		}
	})
	eachMap("", readYAML(t, policySchema), func(name string, fields map[string]any) {
		if name == "properties" {
			inSchema[strings.Join(slices.Sorted(maps.Keys(fields)), ", ")] = true
		}
	})
	assert.Equal(t, inLoader, inSchema)

	// The loader knows more, such as the program's names, but only of a value of the right shape.
	eachMap("", document, func(name string, fields map[string]any) {
		for field, saved := range maps.Clone(fields) {
			delete(fields, field)
			if load(document) == nil {
				assert.NoError(t, schema.Validate(document), "%s without %s", name, field)
			}
			for _, wrong := range []any{nil, map[string]any{"a": []any{}}, []any{[]any{}}} {
				fields[field] = wrong
				assert.Error(t, schema.Validate(document), "%s.%s = %v", name, field, wrong)
				assert.Error(t, load(document), "%s.%s = %v", name, field, wrong)
			}
			fields[field] = saved
		}
	})
}

func TestPolicySchemaHasTheLoadersWords(t *testing.T) {
	load, count := policyLoader(t), 0
	eachMap("", readYAML(t, policySchema), func(name string, fields map[string]any) {
		words, _ := fields["enum"].([]any)
		if name != "outage" && name != "headers" {
			return
		}
		count++
		var texts []string
		for _, word := range words {
			texts = append(texts, word.(string))
		}
		slices.Sort(texts)
		err := load(map[string]any{"limiters": map[string]any{"api": map[string]any{name: "unheard_of"}}})
		assert.True(t, strings.HasSuffix(fmt.Sprint(err), "one of "+strings.Join(texts, ", ")), "%s: %v", name, err)
	})
	assert.Equal(t, 2, count)
}

func TestPolicySchemaAgreesOnConditionsAndExclusions(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(policySchema)
	require.NoError(t, err)
	load := policyLoader(t)
	for limiter, valid := range map[string]bool{
		`{preset: {name: api, routes: "! GET /a"}}`:            true,
		`{preset: api, skip: []}`:                              true,
		`{preset: api, skip: {routes: /a}}`:                    true,
		`{preset: api, skip: {routes: "!/a"}}`:                 false,
		`{preset: api, skip: {routes: []}}`:                    false,
		`{preset: api, only: internal}`:                        false,
		`{rules: {limit: 1/s, only: internal}}`:                true,
		`{rules: {limit: 1/s, only: []}}`:                      false,
		`{rules: {limit: 1/s, only: {}}}`:                      false,
		`{rules: {limit: 1/s, only: {from: []}}}`:              false,
		`{rules: {limit: 1/s, only: {key: plan}}}`:             false,
		`{rules: {limit: 1/s, only: {key: plan, is: []}}}`:     false,
		`{rules: {limit: 1/s, only: {key: plan, is: [true]}}}`: true,
		`{rules: {limit: 1/s, skip: {routes: /a}}}`:            false,
	} {
		var document any
		require.NoError(t, yaml.Unmarshal([]byte("limiters: {api: "+limiter+"}"), &document))
		assert.Equal(t, valid, load(document) == nil, limiter)
		assert.Equal(t, valid, schema.Validate(document) == nil, limiter)
	}
}

package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func assertMistake(t *testing.T, text string, line int, cause string) {
	t.Helper()
	_, err := tryLoad(t, text)
	if assert.ErrorContains(t, err, cause, text) {
		assert.ErrorContains(t, err, fmt.Sprintf("limits.yaml:%d: ", line), text)
	}
}

func TestARulesFieldMeansWhatItSaysOrFails(t *testing.T) {
	for cause, lines := range map[string][]string{
		"variable": {
			"key: {header: ${KEY_HEADER}}", `key: {header: "${key}"}`, "key: {query: $KEY}", "problem: $(URL)",
			"routes: ${PREFIX}/login", "cost: {{ .Values.cost }}", `key: {value: "{{ key }}"}`, "key: {query: '%KEY%'}",
			"plans: {$PLAN: 1/s}",
		},
		"month":  {"plans: {a: 1000/1M}", "block: 1M"},
		"digits": {"plans: {a: 10k/day}", "cost: 1k", "overshoot: 1k"},
		"quotes": {
			"routes: ! GET /healthz", "routes: !GET /healthz", "routes: !/healthz", "routes: [/é, ! GET /healthz]",
			"routes: [!/healthz]", "routes: &a ! /healthz", `routes: ! "/healthz"`, "routes: !!GET /healthz",
			"routes: [/items/{id}]", "routes: *", `routes: "/a`, "key: {field: “user”}", "plans: {a: 1,000/hour}",
			`routes: "/{id:\d+}"`,
		},
		"IPv6":               {"skip: {from: [127.0.0.1, ::1]}", "skip: {from: ::1}", "skip: {from: [2001:db8:: ]}"},
		"in brackets":        {"only: {key: user, is: a, b}", "only:  {from: 10.0.0.1, 10.0.0.2}"},
		"entry of a list":    {"routes: /a,/b"},
		"space after":        {"key: {header:X-Key}"},
		"whole segments":     {"routes: /api/login*"},
		"follows a catch":    {"routes: /api/*-export"},
		"30/minute":          {"plans: {a: 0.5/second}"},
		"close every":        {"routes: [/a, /b"},
		"before its alias":   {"key: *none"},
		"Options.Keys":       {"skip: {has: {header: user}}", "skip: {key: route, is: /a}", "skip: {has: [user, ip]}"},
		"is empty":           {"only: []", "only: {}", "skip: [{}]", "only: {from: []}", "only: {key: user, is: []}"},
		"it has no value":    {"only:"},
		"go together":        {"only: {key: user}", "only: {is: a}"},
		`"from" for address`: {"only: {has: ip}", "only: {key: ip, is: 10.0.0.1}"},
		"is not an address":  {"only: {from: office}"},
		"stands for a guest": {"only: {key: {value: id}, is: 0}"},
		`with a "!"`:         {"skip: {routes: /a}"},
		"without a method":   {"plans: {GET /a: 1/s}\n        plan_by: route", "plans: {pro: 1/s}\n        plan_by: route"},
		`rule's "routes"`:    {"only: {key: route, is: /a}"},
	} {
		for _, line := range lines {
			assertMistake(t, api("limit: 1/s\n        "+line, `{name: "b", limit: 1/s}`), 5, cause)
		}
	}
}

func TestMistakesOfLayout(t *testing.T) {
	const start = "# limits\nlimiters:\n  api:\n    rules:\n      - {name: a, limit: 1/s}\n      - name: b\n"
	const rest = "\n      - {name: c, limit: 1/s}\n"
	for spaces := range 11 {
		if spaces != 8 {
			assertMistake(t, start+strings.Repeat(" ", spaces)+"limit: 1/s\n", 7, "indent")
		}
	}
	assertMistake(t, start+"       limit: 1/s"+rest, 7, "indent")
	assertMistake(t, strings.ReplaceAll(start+"       limit: 1/s"+rest, "\n", "\r\n"), 7, "indent")
	assertMistake(t, start+"        limit 1/s"+rest, 7, `"name: value"`)
	assertMistake(t, start+"        only:\n          key: user\n          is: a, b", 9, "brackets")
	assertMistake(t, start+"        plans:\n          pro, team: 1/s", 8, "one name")
	assertMistake(t, start+"        skip:\n          from:\n            - 2001:db8::", 9, "IPv6")
	assertMistake(t, api("limit:\u00a01/s\n        name: a"), 4, "no-break space")
	assertMistake(t, api("limit 1/s\n        name: a"), 4, `"name: value"`)
	assertMistake(t, "```yaml\n"+api("limit: 1/s")+"```\n", 1, "Markdown")
	assertMistake(t, api("{limit: 1,000/hour}"), 4, "comma")
	assertMistake(t, "# limits\n%YAML 1.2\n---\n"+api("limit: 1/s"), 2, `remove the "%YAML" line`)
	assertMistake(t, api("limit: 1/s")+"    store: redis", 5, "Options.Stores")
	assertMistake(t, api("limit: 1/s")+`    skip: {routes: "!/a"}`, 5, `without "!"`)
	assertMistake(t, api("{limit: 1/s, plan_by: {query: n}, plans: {7: 2/s, 007: 3/s}}"), 4, "repeated")

	const json = "{\n\"limiters\": {\n\"api\": {\n\"outage\": \"admit\",\n%s\n\"preset\": \"api\"\n}}}\n"
	assertMistake(t, "// limits\n"+fmt.Sprintf(json, ""), 1, "comment")
	assertMistake(t, fmt.Sprintf(json, "// headers"), 5, "comment")
	assertMistake(t, fmt.Sprintf(json, `"headers": "both"`), 5, "comma")
	assertMistake(t, fmt.Sprintf(json, `"headers": "both", // and more`), 5, "comment")
}

func TestWhatOnlyLooksLikeAMistakeLoads(t *testing.T) {
	load(t, "# ${NOTE} ! ::1\n"+api(
		`{name: a, limit: "1,000/hour", key: {query: $filter},
			routes: ["/$metadata", "/{$}", "/at/{x},{y}", "!/a%C3%A9"]}`,
		`{name: b, limit: 5/1H30M, only: {key: user, is: ["a, b", "!", hi!], from: [fe80::/10]}}`))
}

package conformance

import (
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

// The application has none of these routes. They stand for those of a service behind
// it, or of a router inside it, which only their paths can tell.
var pathScenarios = []scenario{
	{name: "a rule meets a route that the router can't see, however it is spelled", run: hiddenRoute},
	{name: "a rule leaves files and other paths alone", run: otherPaths},
	{name: "a path that may lead elsewhere meets the rules of both places", run: pathLeadsElsewhere},
	{name: "all spellings of a hidden route share its keys", run: hiddenKeys},
	{name: "a path that can't be read plainly gets 400", run: unreadablePaths},
	{name: "an exclusion leaves routes out, and wins", run: exclusions},
	{name: "an exclusion holds only if every reading is exactly it", run: exactExclusions},
}

var asPost = method(http.MethodPost)

// isRedirect is for a router that sends a client to the clean path before any middleware runs.
func (r *reply) isRedirect() bool { return r.status/100 == 3 && !r.ran }

// meetsNoRoom checks that a request doesn't get past a rule that is used up.
func (r *reply) meetsNoRoom(rule string) {
	r.s.Helper()
	if !r.isRedirect() {
		r.refused(rule)
	}
}

func hiddenRoute(s *subject) {
	a := s.global(rules(routed("login", 2, "POST /auth/login", "POST /acme.v1.Auth/Login")))
	a.send("/auth/login", asPost).leaves(1, "the path decides where the router can't")
	a.send("/acme.v1.Auth/Login", asPost).leaves(0, "a procedure is a route like any other")
	for target := range strings.FieldsSeq(`/auth//login /auth/%6Cogin /x/..%2Fauth%2Flogin /auth/login/ /AUTH/Login
		/auth/login.json /auth/./login /auth/%256Cogin /auth%5Clogin /auth;v=1/login;x /x/..;/auth/login
		/x/%2e%2e/auth/login /%2Fauth/login /a%2Fb/../auth/login /a//../../auth/login`) {
		a.send(target, asPost).meetsNoRoom("no spelling that a service might read as the route gets past")
	}
}

func otherPaths(s *subject) {
	a := s.global(rules(routed("r", 0, "/login", "POST /auth/login", "/{owner}/{repo}/issues")))
	for _, target := range strings.Fields("/login.css /logins /login/help /auth/login /a/b/issues/7 /a/issues") {
		a.send(target).showsNoQuota(notItsRoute)
		require.Equal(s, http.StatusNotFound, a.send(target).status, "%s: %s", target, notItsRoute)
	}
	a.send("/login.css", asPost).refused("an extension is ignored, except on GET and HEAD")
	a.send("/items/login").passes(notItsRoute)
	a.send("/group/items/issues").passes("where the router places a request, its route decides")
	a.send("/group/items/issue%73%25").passes("a percent sign in an honest path meets no other route's rule")
}

func pathLeadsElsewhere(s *subject) {
	a := s.global(rules(routed("notes", 1, "/notes"), routed("items", 9, "/items/{id}")))
	a.get().passes("a limit admits n")
	a.send("/items/7").passes(notItsRoute)
	a.send("/items/..%2Fnotes").meetsNoRoom("a handler may pass the path on to a service that cleans it")
	a.send("/items/..%252Fnotes").meetsNoRoom("a handler may pass the path on to a service that decodes it again")
}

func hiddenKeys(s *subject) {
	byUser := routed("user", 1, "POST /users/{id}/reset", "DELETE /users/{id}")
	byUser.Key = core.Param("id")
	a := s.global(rules(byUser))
	a.send("/users/7/reset", asPost).leaves(0, "Param reads the pattern's parameter")
	a.send("/users/8/reset", asPost).leaves(0, "each value has its own counter")
	for _, target := range strings.Fields("/USERS/%37/reset.json /users/%2537/reset /users/8/../7/reset /users/07/reset/") {
		a.send(target, asPost, otherClient).meetsNoRoom("all spellings share a counter")
	}
	remove := method(http.MethodDelete)
	a.send("/users/7.json", remove).refused("an extension after an ID earns no counter")
	a.send("/users/ann@example.com", remove).leaves(0, "each value has its own counter")
	a.send("/users/ann@example.org", remove).leaves(0, "a dot in a name begins no extension")
	a.send("/users/ann@example.org.json", remove).refused("a known format after a name earns no counter")

	byRoute := routed("route", 1, "/a/{id}", "/b/{id}", "/items/{id}")
	byRoute.Key = core.Route()
	a = s.global(rules(byRoute))
	a.send("/a/1").leaves(0, "Route is the matching pattern")
	a.send("/b/1").leaves(0, "each pattern has its own counter")
	a.send("/A/2/", otherClient).refused("all spellings share a counter")
	a.send("/items/1").passes("a limit admits n")
	a.send("/ITEMS/2").refused("a path that the router misses shares the counter of the route that it names")
}

func unreadablePaths(s *subject) {
	byUser := routed("user", 9, "/users/{id}/reset")
	byUser.Key = core.Param("id")
	a := s.global(rules(byUser, routed("all", 9)))
	a.send("/users/7;x/reset").stopped(http.StatusBadRequest, "readings whose parameters differ get 400")
	a.send("/users/7/reset;x").leaves(7, "readings that agree are counted, and a 400 costs 1 by address")

	absurd := "/" + strings.Repeat("a;b%25252F", 5000)
	a.send(absurd).stopped(http.StatusBadRequest, "an untidy path with over 64 KiB of readings gets 400")
	a.send("/"+strings.Repeat("a", 100_000)).leaves(5, "a tidy path may be of any length")

	shadow := routed("shadow", 0, "/users/*")
	shadow.Shadow = true
	r := s.global(rules(shadow)).send(absurd)
	require.Equal(s, http.StatusNotFound, r.status, r.explain("a shadow rule refuses nobody"))
}

func exclusions(s *subject) {
	a := s.global(rules(routed("rest", 2, "!GET /notes"), routed("group", 0, "/group/*", "!/group/items/{id}")))
	a.get().passes("an exclusion leaves its route out").showsNoQuota("an exclusion leaves its route out")
	a.get(method(http.MethodHead)).showsNoQuota("GET covers HEAD in an exclusion too")
	a.send("/group/items/7").passes("an exclusion wins").leaves(1, "exclusions alone mean every other request")
	a.send("/group/other").refused("an exclusion leaves only its own routes out")
	a.get(asPost).leaves(0, "an exclusion with a method leaves only that out")
	a.send("/unknown").refused("exclusions alone mean every other request")
}

func exactExclusions(s *subject) {
	a := s.global(rules(routed("rest", 0, "!/static/*", "!GET /healthz", "!/items/{id}", "!/café")))
	for _, target := range []string{"/static", "/static/a/b.css", "/static/a%20b;v=1", "/healthz", "/caf%C3%A9"} {
		r := a.send(target)
		require.Equal(s, http.StatusNotFound, r.status, r.explain("an exclusion leaves a hidden route out"))
	}
	a.send("/items/100%25").passes("an honest percent sign is still left out")
	for target := range strings.FieldsSeq(`/static/..;/y /static/../y /static/%252e%252e/y /static/..%5Cy /STATIC/a
		/%73tatic/a /healthz/ /healthz.json /healthz;x /items/..%2Fnotes /items/%252e%252e`) {
		a.send(target).meetsNoRoom("no spelling borrows an exclusion")
	}
}

// Package core decides whether a request may pass, and writes the headers and
// the body that tell the client so.
//
// Declare a [Limiter] here, and mount it with the adapter for your framework:
// ginthrottle, echothrottle, or chithrottle for Chi and net/http. The shortest
// limiter allows each client address 60 requests in any minute:
//
//	r.Use(ginthrottle.Middleware(core.PerIP(60, time.Minute)))
//
// Responses now carry X-RateLimit-Limit, X-RateLimit-Remaining and
// X-RateLimit-Reset. A request over the limit never reaches the handler. It gets
// a 429 with a Retry-After header and a [Problem] as its JSON body.
//
// # Rules
//
// For anything more, give [New] or [MustNew] a [Config] with one or more rules.
// A [Rule] has a [Key], which says who is counted, and a [Limit], which says how
// much each of them may use.
//
//	api := core.MustNew(core.Config{Rules: []core.Rule{
//		{Name: "burst", Key: core.IP(), Limit: core.TokenBucket(10, time.Second, 20)},
//		{Name: "daily", Key: core.IP(), Limit: core.CalendarDay(5000, "UTC")},
//	}})
//
// A request passes only if every rule has room, and is then charged to all of
// them. A refused request costs nothing. [Rule.Routes] confines a rule to some
// routes, such as "POST /login", or leaves some out, as "!GET /healthz" does.
//
// Start with a [SlidingWindow], which allows n requests in any span of a given
// length. A [TokenBucket] allows a burst and then a steady rate, [CalendarMonth]
// and [BillingMonth] renew on a date, and [Concurrent] limits the requests that
// are in flight.
//
// # Who is counted
//
// [IP] counts by the client's address. Behind a proxy or load balancer, every
// request comes from the proxy's address until you list it in [Config.Proxies].
//
// To count by user, mount the limiter after your authentication, and give [Value]
// the key under which that stores the user's ID:
//
//	core.Rule{Name: "user", Key: core.Value("user_id"), Limit: core.SlidingWindow(600, time.Minute)}
//
// A request without the value is counted by its address. [Header], [Param] and
// [Field] read a key from the request itself, and [Join] combines keys. For
// logins and one-time codes, package preset has ready configurations.
//
// # Several instances
//
// Counts are kept in this process's memory, so each instance of a program admits
// the whole limit. To share one limit, give the limiter a name and a store from
// package redisstore, pgstore or memcachestore:
//
//	api := core.MustNew(core.Config{
//		Name:  "api",
//		Store: redisstore.New(client, redisstore.Options{}),
//		Rules: rules,
//	})
//
// While the store is down, each instance goes on from what the store last told
// it, unless [Config.Outage] says otherwise. Call [Limiter.Flush] before the
// process exits, so that the store gets the charges that are still unsent.
//
// # Plans, costs and refunds
//
// A rule's functions see each [Request]. [Rule.LimitFunc] picks the limit of the
// caller's plan, [Rule.Cost] makes a request count as more than 1, and
// [Rule.RefundIf] gives the charge back after a status such as 500.
//
// If the real cost is known only in the handler, charge an estimate, set
// [Config.AttachDecision], and correct it with [Decision.Settle]:
//
//	err := api.Decision(r.Context()).Settle("tokens", used)
//
// # Without HTTP
//
// [Limiter.Allow] decides for a key that you give as text, as in a job or for a
// WebSocket's messages:
//
//	decision, err := api.Allow(ctx, "user-42")
//	defer decision.Release()
//	if err != nil || !decision.Allowed {
//		// Try again after decision.RetryAfter.
//	}
//
// [Limiter.Wait] waits for room instead, and [Config.Queue] lets HTTP requests do
// the same. [Limiter.Counter] names one key under one rule, so that you can look
// at it, reset it, or pass it to [Limiter.Charge] with a cost.
//
// # Changing limits while the program runs
//
// [Counter.SetOverride] gives one key another limit, and [Limiter.Ban] shuts an
// address or a network out. Both reach every instance that shares the store.
// [Limiter.Update] replaces this instance's rules, and package policy does that
// from a YAML file whenever the file is saved.
//
// # Watching a limiter
//
// Each [Observer] in [Config.Observers] hears of every decision. Package
// prommetrics has one for Prometheus, accesslog one for your request log, and
// admin one that serves a page for operators. To see whom a new rule would refuse
// before you enforce it, set [Rule.Shadow].
//
// # Writing an adapter
//
// An adapter for another framework implements [Framework], wraps each request
// with [NewRequest], and calls [Limiter.Admit]. The [Pass] that it may get says
// what to do around the handler. Package conformance tests the result.
//
// The repository's docs folder has a tutorial, recipes and the full reference.
package core

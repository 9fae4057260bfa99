package admin

import (
	"net"
	"net/http"
	"os"
	"time"

	"github.com/throttle/throttle/core"
)

const mostListed = 20

// state is the answer to api=state. Its counts are this instance's, from Since on.
type state struct {
	Instance    string         `json:"instance"`
	Process     int            `json:"process"`
	Address     string         `json:"address,omitempty"`
	MayOverride bool           `json:"may_override"`
	Policies    []policyState  `json:"policies"`
	Since       time.Time      `json:"since"`
	StepSeconds float64        `json:"step_seconds"`
	Limiters    []limiterState `json:"limiters"`
}

type policyState struct {
	Path    string `json:"path"`
	Version string `json:"version"`
	Error   string `json:"error,omitempty"`
}

type limiterState struct {
	Name string `json:"name"`
	// Requests has a count for each outcome and step, oldest first.
	Requests     map[string][]uint64 `json:"requests"`
	Rules        []ruleState         `json:"rules"`
	Store        storeState          `json:"store"`
	Waiting      int                 `json:"waiting"`
	ProxyWarning string              `json:"proxy_warning,omitempty"`
}

type ruleState struct {
	Name      string        `json:"name"`
	KeyParts  []string      `json:"key_parts"`
	Routes    []string      `json:"routes,omitempty"`
	Shadow    bool          `json:"shadow"`
	Planned   bool          `json:"planned"`
	Limits    []string      `json:"limits"`
	MorePlans bool          `json:"more_plans"`
	Allowed   uint64        `json:"allowed"`
	Refused   uint64        `json:"refused"`
	Heaviest  []clientState `json:"heaviest"`
}

type clientState struct {
	Key         string  `json:"key"`
	Label       string  `json:"label,omitempty"`
	Fingerprint string  `json:"fingerprint"`
	Refused     uint64  `json:"refused"`
	Exact       bool    `json:"exact"`
	Share       float64 `json:"share"`
}

func (h *Handler) serveState(x exchange) *problem {
	probeStores(x.r.Context(), h.watches.Values())
	s := h.state()
	s.MayOverride = h.mayOverride(x.r)
	if local, ok := x.r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok {
		s.Address = local.String()
	}
	return answer(x, s)
}

func (h *Handler) policyStates() []policyState {
	h.mu.Lock()
	policies := h.policies
	h.mu.Unlock()
	states := make([]policyState, len(policies))
	for i, policy := range policies {
		states[i] = policyState{Path: policy.Path(), Version: policy.Version()}
		if err := policy.Err(); err != nil {
			states[i].Error = err.Error()
		}
	}
	return states
}

func (h *Handler) state() state {
	host, _ := os.Hostname() // the page does without
	now := stepSince(h.start)
	since := h.start.Add(time.Duration(max(0, now+1-stepsShown(now))) * step)
	s := state{
		Instance: host, Process: os.Getpid(), Policies: h.policyStates(),
		Since: since.UTC(), StepSeconds: step.Seconds(), Limiters: []limiterState{},
	}
	for _, w := range h.watches.Values() {
		health := w.limiter.Health()
		limiter := limiterState{
			Name: w.name, Requests: map[string][]uint64{}, Store: w.storeState(now, health),
			Waiting: health.Waiting, ProxyWarning: health.ProxyWarning,
		}
		for outcome := range w.requests {
			limiter.Requests[core.Outcome(outcome).String()] = w.requests[outcome].read(now)
		}
		for _, rule := range w.rules.Load().inOrder {
			limiter.Rules = append(limiter.Rules, rule.state(now))
		}
		s.Limiters = append(s.Limiters, limiter)
	}
	return s
}

func (r *ruleWatch) state(now int64) ruleState {
	s := ruleState{
		Name: r.Name, KeyParts: r.key.Labels(), Routes: r.Routes, Shadow: r.Shadow,
		Planned: r.LimitFunc != nil, Limits: []string{}, MorePlans: r.plans.missedPlan.Load(),
		Allowed: r.allowed.total(now), Refused: r.refused.total(now), Heaviest: []clientState{},
	}
	for _, limit := range r.limits() {
		s.Limits = append(s.Limits, limit.String())
	}
	entries, total := r.clients.Entries()
	for _, entry := range entries {
		if entry.Value != nil && len(s.Heaviest) < mostListed {
			s.Heaviest = append(s.Heaviest, clientState{
				Key: entry.Value.own().String(), Label: entry.Value.label, Fingerprint: entry.Value.own().Fingerprint(),
				Refused: entry.Count, Exact: entry.Exact, Share: float64(entry.Count) / float64(total),
			})
		}
	}
	return s
}

// limits returns the rule's one limit, or the plans that any instance has seen.
func (r *ruleWatch) limits() []core.Limit {
	if r.LimitFunc == nil {
		return []core.Limit{r.Limit}
	}
	limits := r.plans.list()
	if published := r.published.Load(); published != nil {
		limits = union(limits, *published)
	}
	return limits
}

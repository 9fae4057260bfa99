package admin

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/clientip"
	"github.com/throttle/throttle/stores"
)

// An entry is an override or ban that is in force.
type entry struct {
	Limiter string    `json:"limiter"`
	ID      string    `json:"id"`
	Rule    string    `json:"rule,omitempty"`
	Key     string    `json:"key"`
	Limit   string    `json:"limit,omitempty"`
	Ban     bool      `json:"ban"`
	Reason  string    `json:"reason"`
	By      string    `json:"by"`
	Since   time.Time `json:"since"`
	Until   time.Time `json:"until,omitzero"`
}

func newEntry(limiter string, e core.OverrideEntry) entry {
	return entry{
		Limiter: limiter, ID: e.ID, Rule: e.Rule, Key: e.Key, Limit: limitText(e.Limit), Ban: e.Ban,
		Reason: e.Reason, By: e.By, Since: e.Since.UTC(), Until: e.Until.UTC(),
	}
}

// An overrideList is the answer to api=overrides.
type overrideList struct {
	Overrides []entry  `json:"overrides"`
	Notes     []string `json:"notes"`
}

// A change is the answer to api=override, api=ban and api=undo.
type change struct {
	Notes []string `json:"notes"`
}

func (h *Handler) serveOverrides(x exchange) *problem {
	list := overrideList{Overrides: []entry{}, Notes: []string{}}
	for _, w := range h.watches.Values() {
		entries, err := w.limiter.Overrides(x.r.Context())
		if errors.Is(err, errors.ErrUnsupported) {
			list.Notes = append(list.Notes, "The store of "+w.name+" can't hold overrides or bans.")
		} else if err != nil {
			list.Notes = append(list.Notes,
				"The store of "+w.name+" failed, so its list is only what this instance last knew.")
		}
		for _, e := range entries {
			list.Overrides = append(list.Overrides, newEntry(w.name, e))
		}
	}
	slices.SortStableFunc(list.Overrides, func(a, b entry) int { return b.Since.Compare(a.Since) })
	return answer(x, list)
}

func (h *Handler) serveOverride(x exchange) *problem {
	o, refusal := x.query.override()
	if refusal != nil {
		return refusal
	}
	o.Ban = x.query.Ban
	if o.Ban == (x.query.Limit != "") {
		return newProblem(http.StatusBadRequest,
			`Give either "limit", such as "600/minute" or "unlimited", or "ban": true.`)
	}
	var err error
	if !o.Ban {
		if o.Limit, err = stores.ParseLimit(x.query.Limit); err != nil {
			// Its error quotes the text, which may be a secret that was pasted here.
			return newProblem(http.StatusBadRequest,
				`That is no limit. Write one such as "5000 per minute", "60 per minute with a burst of 10", `+
					`"10000 per calendar month (UTC)", "4 in flight" or "unlimited".`)
		}
	}
	targets, refusal := h.targets(x)
	if refusal != nil {
		return refusal
	}
	if len(targets) > 1 {
		return newProblem(http.StatusBadRequest, "An override is for one rule. Make a call for each.")
	}
	t := targets[0]
	report, err := t.report(x.r.Context())
	if err != nil {
		h.logChange(x, "", "an override", err, "limiter", report.Limiter, "rule", report.Rule, "key", report.Key)
		return problemOf(err, "Nothing was changed.")
	}
	if err = t.counter.SetOverride(x.changeContext(), o); err == nil {
		report.Key = t.counter.String() // as the list now has it
	}
	h.logChange(x, "an override was set", "an override", err, "limiter", report.Limiter, "rule", report.Rule,
		"key", report.Key, "fingerprint", report.Fingerprint,
		"limit", limitText(o.Limit), "ban", o.Ban, "for", lasting(o.For), "reason", o.Reason)
	var notes []string
	if !o.Ban && o.Limit != core.Unlimited() && len(report.limits) > 0 && !hasKind(report.limits, o.Limit) {
		notes = append(notes,
			"This limit has another period or algorithm than the rule's, so the client's count starts afresh.")
	}
	if !report.counted() && report.LastRefusal == nil && len(report.Overrides) == 0 {
		notes = append(notes, "Nothing was found counted under this key, so check that it is the one you mean.")
	}
	return t.rule.watch.changed(x, err, notes...)
}

func (h *Handler) serveBan(x exchange) *problem {
	w, refusal := h.findLimiter(x.query.Limiter)
	o, mistake := x.query.override()
	if refusal = cmp.Or(refusal, mistake); refusal != nil {
		return refusal
	}
	if q := x.query; q.Limit+q.Rule+q.Fingerprint != "" || len(q.Rules)+len(q.Key) > 0 {
		return newProblem(http.StatusBadRequest, "A network is banned from the whole limiter, "+
			"so leave out the limit, rule and key. For one client, use api=override.")
	}
	network := strings.TrimSpace(x.query.Network)
	if _, err := clientip.ParseRange(network); err != nil { // its error would quote the text
		return newProblem(http.StatusBadRequest,
			"That is no network that can be banned. Give an address or a CIDR, such as 203.0.113.0/24.")
	}
	if _, err := w.limiter.Overrides(x.r.Context()); err != nil { // so that a dead store leaves no doubt
		h.logChange(x, "", "a ban", err, "limiter", w.name, "network", network)
		return problemOf(err, "Nothing was changed.")
	}
	err := w.limiter.Ban(x.changeContext(), network, o.For, o.Reason)
	h.logChange(x, "a network was banned", "a ban", err, "limiter", w.name, "network", network, "for", lasting(o.For),
		"reason", o.Reason)
	return w.changed(x, err)
}

func (h *Handler) serveUndo(x exchange) *problem {
	w, refusal := h.findLimiter(x.query.Limiter)
	if refusal != nil {
		return refusal
	}
	entries, err := w.limiter.Overrides(x.r.Context())
	if err != nil {
		h.logChange(x, "", "an undoing", err, "limiter", w.name)
		return problemOf(err, "Nothing was changed.")
	}
	id := strings.TrimSpace(x.query.ID)
	i := slices.IndexFunc(entries, func(e core.OverrideEntry) bool { return strings.EqualFold(e.ID, id) })
	if i < 0 {
		return newProblem(http.StatusNotFound, "No such override or ban is in force. It may have ended already.")
	}
	e := entries[i]
	err = w.limiter.RemoveOverride(x.changeContext(), e.ID)
	h.logChange(x, "an override or ban was undone", "an undoing", err, "limiter", w.name, "rule", e.Rule, "key", e.Key,
		"limit", limitText(e.Limit), "ban", e.Ban)
	return w.changed(x, err)
}

// changed answers a call that has tried to set or undo an entry.
func (w *watch) changed(x exchange, err error, notes ...string) *problem {
	if err != nil { // a change takes several calls, and an earlier one may have made it
		return problemOf(err,
			"The change was not confirmed, so it may or may not have been made. It is safe to repeat.")
	}
	reach := "It holds on all instances within two seconds."
	if !w.sharing.shared {
		reach = "It is in this instance's memory, and holds on no other."
	}
	return answer(x, change{Notes: append(notes, reach)})
}

// override returns the duration and reason, which every change needs.
func (q keyQuery) override() (core.Override, *problem) {
	length, ok := parseLength(q.For)
	if !ok {
		return core.Override{}, newProblem(http.StatusBadRequest,
			`Say how long it lasts in "for", such as "30m", "12h", "7d" or "forever". The most is ten years.`)
	}
	reason := strings.TrimSpace(q.Reason)
	if reason == "" {
		return core.Override{}, newProblem(http.StatusBadRequest,
			"Give a reason, for the operators who come after you.")
	}
	return core.Override{For: length, Reason: reason}, nil
}

var (
	lengthShape = regexp.MustCompile(`^(\d{1,9})(seconds?|minutes?|mins?|hours?|days?|d|weeks?|w)$`)
	lengthUnits = map[byte]time.Duration{
		's': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour, 'w': 7 * 24 * time.Hour,
	}
)

// parseLength returns 0 only for "forever", so that no slip makes a ban endless.
func parseLength(text string) (time.Duration, bool) {
	text = strings.ToLower(strings.Join(strings.Fields(text), ""))
	if match := lengthShape.FindStringSubmatch(text); match != nil {
		n, _ := strconv.Atoi(match[1]) // nine digits fit
		unit := lengthUnits[match[2][0]]
		return time.Duration(n) * unit, n > 0 && time.Duration(n) <= stores.MaxPeriod/unit
	}
	length, err := time.ParseDuration(text)
	return length, text == "forever" || err == nil && length > 0
}

func lasting(length time.Duration) string {
	if length == 0 {
		return "forever"
	}
	return length.String()
}

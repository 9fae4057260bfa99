const refreshEvery = 1500;
const shortList = 5;
const mostEntries = 50;
// How long the server gets to answer a refresh, and an operator's action.
const refreshPatience = 3000, actionPatience = 15000;

const $ = id => document.getElementById(id);
const number = n => n.toLocaleString("en");
const sum = counts => counts.reduce((a, b) => a + b, 0);
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const size = bytes => bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KiB` : `${+(bytes / 2 ** 20).toFixed(1)} MiB`;
const limitWords = text => text.replace(/(?<=^|burst of )\d+/g, digits => number(BigInt(digits)));
const capital = text => text[0].toUpperCase() + text.slice(1);
const alarm = (...content) => el("p", {class: "alarm"}, content);
const quiet = (...content) => el("p", {class: "quiet"}, content);
const fill = (id, ...content) => $(id).replaceChildren(...content.flat(2).filter(node => node));

// partWords names a part of a key, which the API gives as it is written in code.
function partWords(part) {
  const [kind, ...rest] = part.split(" "), name = rest.join(" ");
  return {
    IP: "IP address", Route: "route", KeyFunc: "client key", BasicAuth: "user name", Header: `${name} header`, Cookie: `${name} cookie`,
    Query: `${name} query parameter`, Param: `${name} path parameter`, Field: `${name} field`, Value: /[.{]/.test(name) ? "client key" : name,
  }[kind] ?? part;
}

function moment(text) {
  const date = new Date(text), today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? {timeStyle: "medium"} : {dateStyle: "medium", timeStyle: "short"});
}

function span(seconds) {
  const [length, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([length]) => seconds >= 2 * length) ?? [1, "second"];
  return count(Math.ceil(seconds / length), unit);
}

// el is the only way that content reaches the page, and it makes strings text.
function el(tag, attributes, ...children) {
  const node = ["svg", "rect"].includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(child => child));
  return node;
}

// patch changes only what differs, so that a refresh keeps focus, selection and clicks.
function patch(parent, children) {
  children.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old.nodeName !== next.nodeName || old.nodeType === Node.TEXT_NODE) old.replaceWith(next);
    else {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const {name, value} of next.attributes) old.setAttribute(name, value);
      patch(old, [...next.childNodes]);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

async function call(name, body) {
  const query = new URLSearchParams(location.search);
  query.set("api", name);
  const post = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  const patience = body ? actionPatience : refreshPatience;
  const response = await fetch(`${location.origin}${location.pathname}?${query}`, {...post, signal: AbortSignal.timeout(patience)}).catch(error => {
    const cause = error.name === "TimeoutError" ? `The server has not answered for ${span(patience / 1000)}.` : "The server can't be reached.";
    throw new Error(body && name !== "client" ? `${cause} The change may or may not have been made, and is safe to repeat.` : cause);
  });
  const answer = await response.json().catch(() => null);
  if (!response.ok || !answer) throw new Error(answer?.detail ?? `The server answered ${response.status}, but not as this page expects.`);
  return answer;
}

// The limiters

let state, stale = false;
const expanded = new Set();
const ruleID = (limiter, rule) => JSON.stringify([limiter, rule]);

// While the keyboard is in the list of limiters, each table keeps its rows and their order.
const shownClients = new Map();
const holdsRows = () => $("limiters").contains(document.activeElement) && document.activeElement.matches("[data-fingerprint], :focus-visible");

function clientsOf(id, rule) {
  const fresh = old => rule.heaviest.find(client => client.fingerprint === old.fingerprint) ?? {...old, gone: true};
  shownClients.set(id, holdsRows() ? (shownClients.get(id) ?? []).map(fresh) : rule.heaviest);
  return shownClients.get(id);
}

function render() {
  const instance = [state.instance, `process ${state.process}`, state.address].filter(fact => fact).join(", ");
  $("scope").textContent = `Figures are this instance's alone (${instance}), since ${moment(state.since)}.`;
  patch($("policies"), state.policies.map(policyCard));
  const none = el("p", {class: "card"}, "No limiter reports here yet. List this handler in a limiter's Config.Observers.");
  patch($("limiters"), state.limiters.length ? state.limiters.map(limiterCard) : [none]);
  const picked = $("rule").value;
  patch($("rule"), state.limiters.flatMap(limiter =>
    limiter.rules.map(rule => el("option", {value: ruleID(limiter.name, rule.name)}, `${limiter.name} / ${rule.name}`))));
  patch($("ban-limiter"), state.limiters.map(({name}) => el("option", {value: name}, name)));
  $("panel").hidden = $("in-force").hidden = state.limiters.length === 0;
  $("banning").hidden = !state.may_override;
  $("off").hidden = state.may_override;
  if ($("rule").value !== picked) showInputs();
}

function policyCard({path, version, error}) {
  return el("section", {class: "card"},
    el("p", {}, el("b", {}, "Policy "), el("span", {class: "key"}, path), ", version ", el("span", {class: "key"}, version)),
    error && alarm(el("b", {}, "The last reload failed, so this version stays in force. "), error));
}

const meanwhile = {
  fall_back: "Meanwhile this instance counts by itself, from what the store last told it, and will send what it admits.",
  refuse: "Meanwhile requests that need it get a 503.",
  admit: "Meanwhile requests that need it pass uncounted.",
};

function limiterCard(limiter) {
  const {store} = limiter;
  return el("section", {class: "card", "data-limiter": limiter.name},
    el("div", {class: "row"}, el("h2", {}, limiter.name),
      limiter.waiting && el("span", {class: "end"}, `${count(limiter.waiting, "request")} waiting in line`)),
    storeLine(store),
    el("div", {},
      store.down.map(down => alarm(el("b", {}, `${down.node ? `Node ${down.node}` : "The store"} is ${down.misconfigured ? "misconfigured" : "down"}`),
        ` since ${moment(down.since)}. ${meanwhile[store.in_outage]} Cause: ${down.cause}`)),
      limiter.proxy_warning && alarm(el("b", {}, "Many visitors seem to share one address. "), limiter.proxy_warning)),
    traffic(limiter.requests),
    limiter.rules.map(rule => ruleSection(limiter, rule)));
}

function storeLine({shared, name, status, down, calls, errors, mean_seconds, unsent, dropped, memory}) {
  const facts = shared
    ? [calls && `${count(calls, "call")}, ${(mean_seconds * 1000).toFixed(1)} ms on average`, errors && count(errors, "error"),
      unsent && `${count(unsent, "change")} yet to be sent`, dropped && `${count(dropped, "change")} lost since start`]
    : [count(memory.keys, "key"), `${size(memory.bytes)} of ${size(memory.max_bytes)}`, memory.evictions && `${number(memory.evictions)} evicted since start`];
  const [look, words] = stale ? ["", "can't be checked"] : {
    up: ["good", "is up"], down: ["bad", down.every(({node}) => node) ? `has ${count(down.length, "node")} down` : "is down"],
    busy: ["bad", "is overloaded"], silent: ["bad", "has not answered its check"],
  }[status] ?? [];
  return el("p", {class: "store quiet"}, el("b", {class: look ?? ""}, shared ? `${name ?? "The shared store"} ${words}` : "In memory"),
    facts.map(fact => fact && ` · ${fact}`));
}

function traffic(requests) {
  const merge = (...outcomes) => requests.allowed.map((_, i) => sum(outcomes.map(outcome => requests[outcome][i])));
  const layers = {allowed: merge("allowed", "stepped_up"), other: merge("unchecked", "invalid", "failed"), refused: merge("refused", "challenged", "banned")};
  const totals = merge(...Object.keys(requests)), peak = Math.max(...totals);
  const bars = totals.flatMap((_, i) => {
    let y = 100;
    return Object.entries(layers).filter(([, counts]) => counts[i]).map(([name, counts]) => {
      const height = 100 * counts[i] / peak;
      return el("rect", {class: name, x: i + 0.1, y: y -= height, width: 0.8, height});
    });
  });
  const total = (look, counts, words) => el("span", {}, el("i", {class: look}), el("b", {}, number(sum(counts))), ` ${words}`);
  const others = {unchecked: "passed unchecked", invalid: "invalid", failed: "failed"};
  return el("div", {},
    el("div", {class: "row totals"}, total("allowed", layers.allowed, "allowed"), total("refused", layers.refused, sum(requests.banned) ? `refused (${number(sum(requests.banned))} by bans)` : "refused"),
      Object.entries(others).map(([outcome, words]) => sum(requests[outcome]) && total("other", requests[outcome], words)),
      peak && el("span", {class: "quiet axis end"}, `peak ${number(peak / state.step_seconds)} a second`)),
    el("svg", {class: "chart", viewBox: `0 0 ${totals.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": "Allowed and refused requests over time"}, bars),
    el("div", {class: "row quiet axis"}, el("span", {}, `about ${Math.round(totals.length * state.step_seconds / 60)} minutes ago`), el("span", {class: "end"}, "now")));
}

// routesText words a rule's patterns, of which those that begin with "!" leave routes out.
function routesText(patterns) {
  const named = [], leftOut = [];
  for (const pattern of patterns.map(text => text.trim())) {
    if (pattern.startsWith("!")) leftOut.push(pattern.slice(1).trim());
    else named.push(pattern);
  }
  const where = named.join(", ") || "every route";
  return leftOut.length ? `${where} except ${leftOut.join(", ")}` : where;
}

function ruleSection(limiter, rule) {
  const id = ruleID(limiter.name, rule.name), clients = clientsOf(id, rule), shown = expanded.has(id) ? clients : clients.slice(0, shortList);
  const limits = rule.limits.map(limitWords).join("; ") + (rule.more_plans ? "; and more" : "");
  const refused = rule.shadow ? "would be refused" : "refused";
  return el("div", {class: "rule", "data-rule": id},
    el("div", {class: "row"}, el("h3", {}, rule.name), rule.shadow && el("span", {class: "tag"}, "shadow: refuses nobody"),
      el("span", {class: "end"}, `${number(rule.allowed)} allowed · `, el("span", {class: rule.refused && !rule.shadow ? "bad" : ""}, `${number(rule.refused)} ${refused}`))),
    el("p", {class: "quiet"}, rule.key_parts.length ? `By ${rule.key_parts.map(partWords).join(" and ")}` : "All requests together", " · ",
      rule.planned ? `plans seen: ${limits || "none yet"}` : limits, rule.routes && ` · on ${routesText(rule.routes)}`),
    shown.length && el("table", {},
      el("thead", {}, el("tr", {}, el("th", {}, holdsRows() ? "Heaviest clients (order held)" : "Heaviest clients"), el("th", {class: "count"}, rule.shadow ? "Over limit" : "Refused"),
        el("th", {class: "share"}, "Share"), el("td", {class: "act"}))),
      el("tbody", {}, shown.map(client => clientRow(client, rule.shadow)))),
    clients.length > shortList && el("button", {"data-expand": ""}, expanded.has(id) ? "Show fewer" : `Show ${clients.length - shortList} more`));
}

function clientRow(client, shadow) {
  return el("tr", {},
    el("td", {}, el("span", {class: "key"}, client.label && [el("bdi", {class: "label"}, client.label), " "], el("bdi", {}, client.key))),
    el("td", {class: "count"}, client.gone ? "–" : (client.exact ? "" : "≥ ") + number(client.refused)),
    el("td", {class: "share quiet"},
      el("svg", {"aria-hidden": true}, el("rect", {class: shadow ? "other" : "refused", width: `${100 * client.share}%`, height: "100%"})),
      client.share < 0.01 ? "<1%" : `${Math.round(100 * client.share)}%`),
    el("td", {class: "act"}, el("button", {"data-fingerprint": client.fingerprint, "aria-label": `Look up ${client.label ?? client.key}`}, "Look up")));
}

$("limiters").addEventListener("click", ({target}) => {
  const id = target.closest("[data-rule]")?.dataset.rule;
  if ("expand" in target.dataset) {
    if (!expanded.delete(id)) expanded.add(id);
    render();
  } else if (target.dataset.fingerprint) {
    $("rule").value = id;
    showInputs();
    const [limiter, rule] = JSON.parse(id), {fingerprint} = target.dataset;
    $("parts").querySelector("input")?.setAttribute("value", `#${fingerprint}`);
    $("result").focus({preventScroll: true});
    lookUp({limiter, rule, fingerprint});
  }
});

// One client

// turn counts the operator's look-ups, so that a slow answer can't replace a later one.
let turn = 0;
// found is the query whose answer is shown, and that answer.
let found;

function clearResult() {
  turn++;
  found = undefined;
  fill("result");
  fill("outcome");
  $("overriding").hidden = true;
}

// The inputs have no names, so no browser can put their text in a URL.
function showInputs() {
  const rule = state.limiters.flatMap(limiter => limiter.rules.filter(rule => ruleID(limiter.name, rule.name) === $("rule").value))[0];
  fill("parts", rule.key_parts.map((part, i) => el("label", {}, capital(partWords(part)), i === 0 && ", or a fingerprint",
    el("input", {class: "key", autocomplete: "off", autocapitalize: "off", spellcheck: false}))));
  clearResult();
}

const verdicts = {
  banned: ["bad", "Banned"], refusing: ["bad", "Over the limit"], refused_lately: ["bad", "Refused just now"],
  may_refuse: ["", "Depends on its plan"], unknown: ["", "Can't tell"], unused: ["", "Nothing counted"],
  room: ["good", "Has room"], exempt: ["", "Not limited"], shadow: ["", "Refuses nobody"],
};
const ruleWords = report => `${report.limiter} / ${report.rule}`;
const resettable = report => report.verdict !== "shadow" && report.standings.some(s => !s.slots && (s.used || s.blocked_seconds));

function standingLine({limit, capacity, used, retry_after_seconds: wait, blocked_seconds: blocked, whole_at, slots, refused_under}, several) {
  const room = !capacity ? "Allows nothing, reset or not." : blocked ? `Blocked for ${span(blocked)}.`
    : wait ? (slots ? "No slot is free." : `No room for ${span(wait)}.`) : used && !slots && `Whole again at ${moment(whole_at)}.`;
  return el("p", {class: several ? "plan" : ""}, el("b", {}, number(used)), ` used of ${limitWords(limit)}. `, room,
    several && refused_under && [" ", el("span", {class: "tag"}, "lately refused under this plan")]);
}

function ruleBox(report, commonNotes) {
  const [look, words] = verdicts[report.verdict], counted = !["banned", "unused"].includes(report.verdict);
  return el("div", {class: "standing", "data-standing": ruleWords(report)},
    el("div", {class: "row"}, el("h3", {}, ruleWords(report)), el("b", {class: `end ${look}`}, words)),
    counted && report.standings.map(standing => standingLine(standing, report.standings.length > 1)),
    report.last_refusal && report.verdict !== "shadow" && quiet(`This instance last refused it at ${moment(report.last_refusal.at)}`,
      report.last_refusal.cost === 1 ? "." : `, for a request that cost ${number(report.last_refusal.cost)}.`),
    report.overrides.map(entry => el("p", {}, el("b", {}, entryWords(entry)), !entry.rule && ` as part of ${entry.key}`, ` ${endWords(entry)}.`)),
    report.notes.filter(note => !commonNotes.includes(note)).map(note => quiet(note)));
}

// The rules that surely refuse the client are ticked, or failing those, the ones that may.
function resetForm(query, rules) {
  const sure = rules.filter(report => ["refusing", "refused_lately"].includes(report.verdict));
  const ticked = sure.length ? sure : rules.filter(report => report.verdict === "may_refuse");
  const boxes = rules.map(report => el("input", {type: "checkbox", ...ticked.includes(report) && {checked: ""}}));
  const button = el("button", {id: "reset", class: "danger"}, "Reset the ticked rules");
  button.addEventListener("click", () => {
    const picked = rules.filter((_, i) => boxes[i].checked).map(({limiter, rule}) => ({limiter, rule}));
    act("outcome", "reset", {...query, rules: picked}, answer =>
      [`Reset. Its count and any block are gone under ${answer.rules.map(ruleWords).join(" and ")}.`, ...new Set(answer.rules.flatMap(report => report.notes))]);
  });
  return el("fieldset", {class: "picks"}, el("legend", {}, "Reset its count under"),
    rules.map((report, i) => el("label", {}, boxes[i], ruleWords(report))), button);
}

function showClient(query, client) {
  const order = Object.keys(verdicts), rules = client.rules.toSorted((a, b) => order.indexOf(a.verdict) - order.indexOf(b.verdict));
  const asked = rules.find(report => report.limiter === query.limiter && report.rule === query.rule) ?? rules[0];
  const counted = rules.filter(resettable), common = asked.notes.filter(note => rules.every(report => report.notes.includes(note)));
  fill("result", el("h3", {}, client.label && [el("bdi", {}, client.label), " "], el("bdi", {class: "key"}, client.key)), quiet(`As of ${moment(Date.now())}.`),
    rules.map(report => ruleBox(report, common)), common.map(note => quiet(note)), counted.length && resetForm(query, counted));
  found = {query, rules};
  fill("override-rule", rules.map((report, i) => el("option", {value: i, ...report === asked && {selected: ""}}, ruleWords(report))));
  $("overriding").hidden = !state.may_override;
  suggestLimit();
}

// The limit in force is the text to edit, since its period and algorithm keep the count.
function suggestLimit() {
  const {standings} = found.rules[$("override-rule").value];
  $("limit").value = (standings.find(standing => standing.refused_under) ?? standings[0])?.limit_text ?? "";
}

async function showLatest(query) {
  const mine = ++turn;
  try {
    const client = await call("client", query);
    if (mine === turn) showClient(query, client);
  } catch (error) {
    if (mine === turn) fill("result", el("p", {class: "alarm", role: "alert"}, error.message));
  }
}

async function lookUp(query) {
  clearResult();
  $("overriding").open = false;
  fill("result", quiet("Looking…"));
  await showLatest(query);
  $("result").scrollIntoView({block: "nearest"});
}

// act makes a change, and says in the element with that id what came of it.
async function act(id, name, body, describe) {
  const mine = turn;
  fill(id, quiet("Working…"));
  $(id).focus();
  try {
    const [done, ...notes] = describe(await call(name, body));
    if (id === "outcome" && mine !== turn) return; // it would seem to be about another client
    fill(id, el("p", {class: "good"}, el("b", {}, done)), notes.map(note => quiet(note)));
    await Promise.all([refreshEntries(), found && showLatest(found.query)]);
  } catch (error) {
    fill(id, el("p", {class: "alarm", role: "alert"}, error.message));
  }
  $(id).scrollIntoView({block: "nearest"});
}

function onSubmit(id, handle) {
  $(id).addEventListener("submit", event => {
    event.preventDefault();
    handle();
  });
}

$("rule").addEventListener("change", showInputs);
$("parts").addEventListener("input", clearResult);
$("override-rule").addEventListener("change", suggestLimit);
$("action").addEventListener("change", () => $("limiting").hidden = $("limit").disabled = $("action").value !== "limit");

onSubmit("lookup", () => {
  const [limiter, rule] = JSON.parse($("rule").value);
  lookUp({limiter, rule, key: [...$("parts").querySelectorAll("input")].map(input => input.value)});
});

onSubmit("override", () => {
  const {limiter, rule} = found.rules[$("override-rule").value];
  const [change, done] = {
    limit: [{limit: $("limit").value}, "Its limit is changed."], exempt: [{limit: "unlimited"}, "It is exempt."], ban: [{ban: true}, "It is banned."],
  }[$("action").value];
  act("outcome", "override", {...found.query, rules: [{limiter, rule}], ...change, for: $("for").value, reason: $("reason").value}, ({notes}) => [done, ...notes]);
});

// Overrides and bans

let inForce = {overrides: [], notes: []};
const entryWords = ({ban, limit}) => ban ? "Banned" : limit === "unlimited" ? "Exempt" : `Limited to ${limitWords(limit ?? "a limit that this instance can't read")}`;
const endWords = ({until}) => until ? `until ${moment(until)}` : "until it is undone";

function entryRow(entry) {
  const where = entry.rule ? `under ${entry.limiter} / ${entry.rule}` : `from ${entry.limiter}`;
  return el("div", {class: "entry"},
    el("div", {},
      el("p", {}, el("bdi", {class: "key"}, entry.key), " · ", el("b", {}, entryWords(entry)), ` ${where}, ${endWords(entry)}`),
      quiet("Set", entry.by && [" by ", el("bdi", {}, entry.by)], ` at ${moment(entry.since)}`, entry.reason && [": ", el("bdi", {}, entry.reason)])),
    state.may_override && el("button", {"data-undo": entry.id, "data-of": entry.limiter, "aria-label": `Undo for ${entry.key} ${where}`}, "Undo"));
}

function renderEntries() {
  if ($("entries").contains(document.activeElement)) return; // rows don't move under the keyboard
  const wanted = $("filter").value.trim().toLowerCase(), all = inForce.overrides;
  const matching = all.filter(({key, limiter, rule, by, reason}) => [key, limiter, rule, by, reason].join(" ").toLowerCase().includes(wanted));
  $("filtering").hidden = all.length <= shortList && !wanted;
  patch($("entries"), [
    ...inForce.notes.map(note => alarm(note)), ...matching.slice(0, mostEntries).map(entryRow),
    matching.length > mostEntries && quiet(`${number(matching.length - mostEntries)} older ones are not shown.`),
    !matching.length && quiet(all.length ? "None contains that." : inForce.notes.length ? "None is known." : "None is in force."),
  ].filter(node => node));
}

let entriesTurn = 0;

async function refreshEntries() {
  const mine = ++entriesTurn;
  const latest = await call("overrides").catch(error => ({...inForce, notes: [`This list is out of date. ${error.message}`]}));
  if (mine !== entriesTurn) return;
  inForce = latest;
  renderEntries();
}

const lengths = {"15m": "15 minutes", "1h": "An hour", "1d": "A day", "7d": "A week", "30d": "30 days", forever: "Until it is undone"};
for (const select of document.querySelectorAll(".length")) {
  select.append(...Object.entries(lengths).map(([value, words]) => el("option", {value}, words)));
  select.value = "1h";
}

$("filter").addEventListener("input", renderEntries);
$("entries").addEventListener("click", ({target: {dataset}, detail: clicks}) => {
  // A double click's second half would land on the next row.
  if (dataset.undo && clicks < 2) act("changed", "undo", {limiter: dataset.of, id: dataset.undo}, ({notes}) => ["Undone.", ...notes]);
});
onSubmit("ban", () => act("changed", "ban",
  {limiter: $("ban-limiter").value, network: $("network").value, for: $("ban-for").value, reason: $("ban-reason").value},
  ({notes}) => ["The network is banned.", ...notes]));

// Refreshing

async function refreshState() {
  try {
    state = await call("state");
    stale = false;
  } catch (error) {
    $("stale").textContent = `These figures are out of date. ${error.message}`;
    stale = true;
  }
  $("stale").hidden = !stale;
  document.body.classList.toggle("stale", stale);
  if (state) render();
}

async function repeat(refresh, pause) {
  if (!state || !document.hidden) await refresh();
  setTimeout(repeat, pause, refresh, pause);
}

await repeat(refreshState, refreshEvery);
repeat(() => state && refreshEntries(), 2 * refreshEvery);

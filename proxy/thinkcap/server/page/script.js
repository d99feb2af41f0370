"use strict";

const POLL_MS = 500;
const PATIENCE_MS = 2500;
const HOLD_AFTER_TOUCH_MS = 5000;
const ROWS_HELD_BELOW_POINTER = 10;
const ENDINGS = {
  model: "by itself",
  none: "did not think",
  budget: "at the budget",
  reserve: "to leave room to answer",
  request: "answer now",
  deadline: "at the deadline",
  loop: "it was looping",
  eos: "stopped mid-thought",
  confident: "the model was sure",
  load: "others were waiting",
  shutdown: "at shutdown",
  abandoned: "the client left",
};

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
const count = (value) => (value ?? 0).toLocaleString("en");
const clock = (at) => new Date(at * 1000).toLocaleTimeString("en-GB");
const spent = (turn) => count(turn.thinking) + (turn.budget == null ? "" : ` / ${count(turn.budget)}`);
const shortName = (model) => model.replace(/^.*\/(?=.*\.gguf$)/, "");
const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;

// All that comes from the server goes in as text. Unchanged text is left alone, so a selection lasts.
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function fill(row, ...texts) {
  texts.forEach((text, index) => text != null && write(row.children[index], text));
}

const newRow = (template) => $(`${template}-row`).content.firstElementChild.cloneNode(true);

// The choices of one request share an id, so a name that repeats is made longer.
function named(items, nameOf) {
  const found = new Map();
  for (const item of items) {
    let name = String(nameOf(item));
    while (found.has(name)) name += "+";
    found.set(name, item);
  }
  return found;
}

// Rows are kept from poll to poll, and one that holds the selection outlasts its item.
function showRows(id, items, nameOf, draw, template = id) {
  const list = $(id), wanted = named(items, nameOf), rows = new Map();
  for (const row of [...list.children]) {
    const selected = !getSelection().isCollapsed && row.contains(getSelection().anchorNode);
    if (wanted.has(row.dataset.name)) rows.set(row.dataset.name, row);
    else if (!selected) row.remove();
  }
  let next = list.firstElementChild;
  for (const [name, item] of wanted) {
    const row = rows.get(name) ?? newRow(template);
    row.dataset.name = name;
    if (row === next) next = row.nextElementSibling;
    else list.insertBefore(row, next);
    draw(row, item);
  }
}

function call(path, options = {}) {
  // A header holds bytes, so a key in any alphabet goes as UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem("key") ?? ""));
  return fetch(location.pathname.replace(/thinkcap\/?$/, "") + path, {
    ...options,
    headers: key ? { "x-api-key": key.replace(/[\0-\x1f\x7f]/g, "?") } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
}

// Health

let lastHeard = null;

function showHealth(tone, headline, detail = "") {
  $("health").dataset.tone = tone;
  fill($("health"), headline, detail);
  document.title = tone === "good" ? "thinkcap" : `${headline} · thinkcap`;
}

function healthOf({ closing, upstreams }) {
  const problems = upstreams.map((upstream) => upstream.problem).filter(Boolean);
  if (closing) return ["warn", "Shutting down", "Running turns may finish. New requests are refused."];
  if (problems.length === 0) return ["good", "All is well", "thinkcap is ready for requests."];
  if (problems.length === upstreams.length) return ["bad", "No engine is ready", problems.join(". ")];
  return ["warn", `${problems.length} of ${upstreams.length} engines out`, problems.join(". ")];
}

function showSilence(cause) {
  main.classList.add("stale");
  const age = lastHeard ? ` What you see is from ${clock(lastHeard)}.` : "";
  showHealth("bad", "thinkcap does not answer", cause + age);
  for (const row of $("upstreams").rows) drawHealth(row, "unknown", "");
}

function drawHealth(row, text, tone) {
  write(row.cells[1], text);
  row.cells[1].className = `text ${tone}`;
}

// Running turns

let pointer = { row: null, until: 0 };

function hold(event) {
  const until = event.pointerType === "mouse" ? Infinity : Date.now() + HOLD_AFTER_TOUCH_MS;
  pointer = { row: event.target.closest("li"), until };
}
$("running").onpointermove = $("running").onpointerdown = hold;
$("running").onpointerleave = (event) => event.pointerType === "mouse" && (pointer.until = 0);

// A new turn goes to the end, and one that is over keeps its place while the pointer is near.
function showRunning(turns) {
  const wanted = named(turns, (turn) => turn.id), rows = [...$("running").children];
  const held = Date.now() < pointer.until ? rows.indexOf(pointer.row) + ROWS_HELD_BELOW_POINTER : -1;
  rows.forEach((row, index) => {
    if (wanted.has(row.dataset.name)) drawRunning(row, wanted.get(row.dataset.name));
    else if (index <= held) drawOver(row);
    else row.remove();
    wanted.delete(row.dataset.name);
  });
  for (const [name, turn] of wanted) {
    const row = $("running").appendChild(newRow("running"));
    row.dataset.name = name;
    row.querySelector("button").onclick = () => answerNow(row, turn.id);
    drawRunning(row, turn);
  }
}

function drawRunning(row, turn) {
  const who = [turn.key, shortName(turn.model)].filter(Boolean).join(" · ");
  fill(row, turn.id, who, row.dataset.trouble ?? `${turn.state}, ${turn.seconds.toFixed(0)} s`);
  Object.assign(row.querySelector("progress"), { max: turn.budget || 1, value: turn.budget ? turn.thinking : 0 });
  write(row.querySelector(".spent span"), spent(turn));
  if (turn.state === "answering") drawButton(row, "Answering");
  else if (turn.told_to_answer) drawButton(row, "Wrapping up");
}

function drawOver(row) {
  row.classList.add("over");
  fill(row, null, null, "over");
  drawButton(row, "Done");
}

function drawButton(row, text, enabled = false) {
  write(row.querySelector("button"), text);
  row.querySelector("button").disabled = !enabled;
}

async function answerNow(row, id) {
  const state = row.querySelector(".state");
  delete row.dataset.trouble;
  state.classList.remove("bad");
  drawButton(row, "Asking…");
  const body = JSON.stringify({ id, action: "reasoning_end" });
  const reply = await call("v1/chat/completions/control", { method: "POST", body })
    .then((response) => response.json())
    .catch(() => ({ message: "thinkcap did not answer" }));
  if (reply.success || row.classList.contains("over")) return;
  row.dataset.trouble = state.title = `Failed: ${reply.message ?? reply.error?.message}`;
  write(state, row.dataset.trouble);
  state.classList.add("bad");
  drawButton(row, "Try again", true);
}

// The rest of the page

function showServed(served) {
  for (const [id, values] of Object.entries(served)) {
    write($(id), values.join("; ") || "–");
    $(id).title = values.join("\n");
  }
}

function showCharts({ totals, minutes, endings, lengths }) {
  for (const name of ["thinking", "answer", "cached", "reused", "reread"]) write($(`total-${name}`), count(totals[name]));
  $("total-reread").className = totals.reread ? "bad" : "";
  const peak = Math.max(...minutes.map((minute) => minute.thinking + minute.answer));
  write($("peak"), `up to ${count(peak)} tokens a minute`);
  showRows("minutes", minutes, (minute) => minute.at, (column, { at, thinking, answer }) => {
    column.title = `${clock(at).slice(0, 5)}: ${count(thinking)} thinking, ${count(answer)} answer`;
    column.firstChild.style.height = percent(answer, peak);
    column.lastChild.style.height = percent(thinking, peak);
  });
  showBars("endings", endings.map(([reason, turns]) => ({ label: ENDINGS[reason] ?? reason, turns })));
  showBars("lengths", lengths.filter((bar) => bar.turns));
}

function showBars(id, bars) {
  const most = Math.max(...bars.map((bar) => bar.turns));
  showRows(id, bars, (bar) => bar.label, (row, bar) => {
    fill(row, bar.label, null, count(bar.turns));
    row.querySelector("i").style.width = percent(bar.turns, most);
  }, "bar");
}

function drawRecent(row, turn) {
  const why = turn.message ?? ENDINGS[turn.ended_by ?? "none"] ?? turn.ended_by;
  const again = turn.reread ? `; read ${count(turn.reread)} tokens again` : "";
  fill(row, clock(turn.at), null, why + again, null, turn.key, shortName(turn.model),
    spent(turn), count(turn.answer), turn.seconds.toFixed(1));
  row.cells[0].title = new Date(turn.at * 1000).toLocaleString();
  write(row.querySelector("code"), turn.id);
  write(row.querySelector("b"), turn.result);
  row.querySelector("b").dataset.result = turn.result;
}

function showTables({ recent, refused, keys, upstreams }) {
  showRows("recent", recent, (turn) => `${turn.id} ${turn.at}`, drawRecent);
  showRows("refused", refused, (refusal) => refusal.at, (row, { at, status, key, message }) =>
    fill(row, clock(at), String(status), key, message));
  showRows("keys", keys, (key) => key.name, (row, key) =>
    fill(row, key.name, ...[key.turns, key.prompt, key.thinking, key.answer].map(count)));
  showRows("upstreams", upstreams, (upstream) => upstream.name, (row, { name, kind, problem, turns, slots }) => {
    fill(row, kind ? `${kind}, ${name}` : name, null, count(turns), slots ? count(slots) : "–");
    drawHealth(row, problem ?? "ready", problem ? "bad" : "good");
  });
}

function showViewer({ viewer, admin, keys }) {
  write($("viewer"), viewer);
  $("sign-out").hidden = !viewer;
  $("whose").hidden = !admin;
  document.body.classList.toggle("has-keys", Boolean(viewer));
  const offered = [...$("whose").options].map((option) => option.value);
  for (const { name } of keys) if (!offered.includes(name)) $("whose").add(new Option(name, name));
}

function show(state) {
  const { waiting, longest } = state.queue;
  lastHeard = Date.now() / 1000;
  main.classList.remove("stale");
  showHealth(...healthOf(state));
  showViewer(state);
  showServed(state.served);
  write($("queue"), waiting ? `${count(waiting)} waiting, for up to ${longest.toFixed(0)} s` : "nobody is waiting");
  showRunning(state.running);
  showCharts(state);
  showTables(state);
}

// Polling and signing in

function showLock(locked) {
  $("sign-in").hidden = !locked;
  main.hidden = locked;
  if (!locked) return;
  showViewer({ viewer: "", admin: false, keys: [] });
  if (sessionStorage.getItem("key")) showHealth("bad", "That key is not valid", "Enter one of this proxy's API keys.");
  else showHealth("", "Sign in", "Enter one of this proxy's API keys.");
}

async function poll() {
  try {
    const response = await call(`thinkcap/state?${new URLSearchParams({ key: $("whose").value })}`);
    if (response.status === 401) return showLock(true);
    if (response.ok) {
      show(await response.json());
      showLock(false);
    } else showSilence(`The reply was HTTP ${response.status}.`);
  } catch (error) {
    showSilence(error.name === "TimeoutError" ? "It may be frozen." : "It may have stopped.");
  }
  setTimeout(poll, POLL_MS);
}

// A hidden tab polls rarely, so what it last heard says nothing about now.
document.onvisibilitychange = () => {
  if (!main.hidden && Date.now() - lastHeard * 1000 > PATIENCE_MS) showHealth("", "Checking…");
};

function useKey(key) {
  sessionStorage.setItem("key", key);
  location.reload();
}
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  useKey($("key").value.trim());
};
$("sign-out").onclick = () => useKey("");

poll();

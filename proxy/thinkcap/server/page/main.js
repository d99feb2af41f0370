// Health, the tables, polling and signing in.

const POLL_MS = 500;

let lastHeard = null;

function showHealth(tone, headline, detail = "") {
  $("health").dataset.tone = tone;
  fill($("health"), headline, detail);
  document.title = tone === "good" ? "thinkcap" : `${headline} · thinkcap`;
}

function healthOf({ closing, upstreams }) {
  const problems = upstreams.map((upstream) => upstream.problem).filter(Boolean);
  if (closing) return ["warn", "Shutting down", "Running turns may finish. New requests are refused."];
  const doubts = upstreams.filter(({ doubt }) => doubt).map(({ name, doubt }) => `${name}: ${doubt}`);
  if (problems.length === 0 && doubts.length) return ["warn", "An engine is in trouble", doubts.join(". ")];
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

function showServed(served) {
  for (const [id, values] of Object.entries(served)) write($(id), values.join("; ") || "–");
}

function showTotals(totals) {
  for (const name of ["thinking", "answer", "cached", "reused", "reread"]) write($(`total-${name}`), count(totals[name]));
  $("total-reread").className = totals.reread ? "bad" : "";
}

function drawRecent(row, turn) {
  const ending = ENDINGS[turn.ended_by ?? "none"] ?? turn.ended_by;
  const why = turn.result === "truncated" ? "the answer ran out of tokens" : turn.message ?? ending;
  const again = turn.reread ? `; read ${count(turn.reread)} tokens again` : "";
  fill(row, clock(turn.at), null, why + again, null, turn.key, shortName(turn.model),
    spent(turn), count(turn.wrap_up), count(turn.answer), turn.seconds.toFixed(1));
  row.cells[0].title = new Date(turn.at * 1000).toLocaleString();
  write(row.querySelector("code"), turn.id);
  write(row.querySelector("b"), turn.result);
  row.querySelector("b").dataset.result = turn.result;
}

function showTables({ recent, refused, upstreams }) {
  showRows("recent", recent, (turn) => `${turn.id} ${turn.at}`, drawRecent);
  showRows("refused", refused, (refusal) => refusal.at, (row, { at, status, key, route, message }) =>
    fill(row, clock(at), String(status), key, route, message));
  showRows("upstreams", upstreams, (upstream) => upstream.name, (row, { name, kind, problem, doubt, turns, slots }) => {
    fill(row, kind ? `${kind}, ${name}` : name, null, count(turns), slots ? count(slots) : "–");
    drawHealth(row, problem ?? doubt ?? "ready", problem ? "bad" : doubt ? "warn" : "good");
  });
}

function showViewer({ viewer, admin, keys }) {
  write($("viewer"), viewer);
  $("sign-out").hidden = !viewer;
  $("whose").hidden = !admin;
  document.body.classList.toggle("has-keys", Boolean(viewer));
  const offered = [...$("whose").options].map((option) => option.value);
  for (const name of keys) if (!offered.includes(name)) $("whose").add(new Option(name, name));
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
  showTotals(state.totals);
  showTables(state);
  refreshHistory(state.totals.turns);
}

// Polling and signing in

function showLock(locked) {
  const appears = locked && $("sign-in").hidden;
  $("sign-in").hidden = !locked;
  main.hidden = locked;
  if (appears) $("key").focus();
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

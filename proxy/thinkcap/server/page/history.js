// The last hour, day or month, from the record of turns.

const HISTORY_MS = 5000;
const HOW = { whole: "ended by themselves", auto: "ended by auto", cut: "were cut" };
const share = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");

let historyShown = { query: null, at: 0 };

// It is fetched again when a turn has ended, when the choice changes, and every few seconds.
async function refreshHistory(turnsSoFar) {
  const span = document.querySelector("[name=span]:checked").value;
  const query = String(new URLSearchParams({ span, key: $("whose").value }));
  const { at, ...last } = historyShown;
  if (last.query === query && last.turnsSoFar === turnsSoFar && Date.now() - at < HISTORY_MS) return;
  historyShown = { query, turnsSoFar, at: Date.now() };
  const reply = await call(`thinkcap/history?${query}`).then((response) => response.json()).catch(() => ({}));
  if (historyShown.query !== query) return;
  write($("history-trouble"), reply.columns ? "" : reply.error?.message ?? "The history did not load.");
  if (reply.columns) showHistory(reply, span);
}

function showHistory({ step, columns, lengths, endings, keys, audit }, span) {
  showColumns(columns, step, span);
  showLengths(lengths);
  const most = Math.max(...endings.map(([, turns]) => turns));
  showRows("endings", endings, ([reason]) => reason, (row, [reason, turns]) => {
    fill(row, ENDINGS[reason] ?? reason, null, count(turns));
    row.querySelector("i").style.width = percent(turns, most);
  });
  showRows("keys", keys, (key) => key.name, (row, { name, turns, cut = 0, auto = 0, thinking, answer }) =>
    fill(row, name, count(turns), share(cut, turns), share(auto, turns), count(thinking), count(answer)));
  showAudit(audit);
}

function showColumns(columns, step, span) {
  const unit = { hour: "a minute", day: "an hour", month: "a day" }[span];
  const peak = Math.max(...columns.map((column) => column.thinking + column.answer));
  const when = (at) => (step > 3600 ? `${new Date(at * 1000).toISOString().slice(0, 10)}, UTC` : clock(at).slice(0, 5));
  write($("peak"), `up to ${count(peak)} tokens ${unit}`);
  write($("ago"), span === "hour" ? "an hour ago" : `a ${span} ago`);
  showRows("columns", columns, (column) => column.at, (column, { at, thinking, answer }) => {
    column.title = `${when(at)}: ${count(thinking)} thinking, ${count(answer)} answer`;
    column.firstChild.style.height = percent(answer, peak);
    column.lastChild.style.height = percent(thinking, peak);
  });
}

function showLengths(lengths) {
  const turnsIn = (bin) => Object.keys(HOW).reduce((sum, how) => sum + (bin[how] ?? 0), 0);
  const most = Math.max(...lengths.map(turnsIn));
  showRows("lengths", lengths, (bin) => bin.label, (row, bin) => {
    fill(row, bin.label, null, count(turnsIn(bin)), bin.budgets ? `◂ budget, ${count(bin.budgets)}×` : "");
    for (const how in HOW) row.querySelector(`.${how}`).style.width = percent(bin[how] ?? 0, most);
    row.title = Object.entries(HOW).map(([how, words]) => `${count(bin[how])} ${words}`).join(", ");
  });
}

function showAudit({ turns, thinking, tokens_saved, same, different, agreement, too_few }) {
  $("audit").hidden = !turns;
  write($("audit-turns"), count(turns));
  write($("audit-saved"), `${count(tokens_saved)} (${share(tokens_saved, thinking)})`);
  write($("audit-same"), agreement ? `${count(same)} of ${count(same + different)}` : "–");
  const interval = agreement ? `With 95% confidence, ${agreement.map((end) => share(end, 1)).join(" to ")} would be the same. ` : "";
  write($("audit-note"), !turns
    ? "No turn was audited. To measure what auto would save, at no risk to a reply, serve with --budget auto --audit 1."
    : `${interval}Only calls, values and short answers can be compared.${too_few ? " The sample is too small to go by." : ""}`);
}

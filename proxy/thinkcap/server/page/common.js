"use strict";
// What all parts of the page use.

const PATIENCE_MS = 2500;
const ENDINGS = {
  model: "by itself",
  none: "did not think",
  budget: "at the budget",
  reserve: "to leave room to answer",
  request: "answer now",
  deadline: "at the deadline",
  loop: "it was looping",
  eos: "stopped mid-thought",
  confident: "auto ended it",
  load: "others were waiting",
  shutdown: "at shutdown",
  abandoned: "the client left",
  cancelled: "it was cancelled",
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

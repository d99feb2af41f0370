// The running turns, and their buttons.

const HOLD_AFTER_TOUCH_MS = 5000;
const ROWS_HELD_BELOW_POINTER = 10;

let pointer = { row: null, until: 0 };

function hold(event) {
  const until = event.pointerType === "mouse" ? Infinity : Date.now() + HOLD_AFTER_TOUCH_MS;
  pointer = { row: event.target.closest("li"), until };
}
$("running").onpointermove = $("running").onpointerdown = hold;
$("running").onpointerleave = (event) => event.pointerType === "mouse" && (pointer.until = 0);

// No row moves while the pointer is on the list, so that a press cannot land on another turn.
function showRunning(turns) {
  const list = $("running"), wanted = named(turns, (turn) => turn.id), rows = new Map();
  const isHeld = Date.now() < pointer.until, old = [...list.children];
  const held = isHeld ? old.indexOf(pointer.row) + ROWS_HELD_BELOW_POINTER : -1;
  old.forEach((row, index) => {
    if (wanted.has(row.dataset.name)) rows.set(row.dataset.name, row);
    else if (index <= held) drawOver(row);
    else removeRunning(row);
  });
  for (const [name, turn] of wanted) {
    if (!rows.has(name)) {
      const row = list.appendChild(newRow("running"));
      row.dataset.name = name;
      row.querySelector("button").onclick = () => answerNow(row, turn.id);
      rows.set(name, row);
    }
    drawRunning(rows.get(name), turn);
  }
  if (!isHeld) putInOrder(list, [...wanted.keys()].map((name) => rows.get(name)));
}

// An element that is moved loses the focus.
function putInOrder(list, rows) {
  const focused = document.activeElement;
  rows.forEach((row, index) => list.children[index] === row || list.insertBefore(row, list.children[index]));
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
}

// The focus goes to the list and not to the next button, where a second Enter would cut another turn.
function removeRunning(row) {
  if (row.contains(document.activeElement)) $("running-title").focus({ preventScroll: true });
  row.remove();
}

function drawRunning(row, turn) {
  const who = [turn.key, shortName(turn.model)].filter(Boolean).join(" · ");
  if (row.dataset.state !== turn.state) delete row.dataset.trouble;
  row.dataset.state = turn.state;
  fill(row, turn.id, who, row.dataset.trouble ?? `${turn.state}, ${turn.seconds.toFixed(0)} s`);
  row.querySelector(".state").classList.toggle("bad", "trouble" in row.dataset);
  Object.assign(row.querySelector("progress"), { max: turn.budget || 1, value: turn.budget ? turn.thinking : 0 });
  write(row.querySelector(".spent span"), spent(turn));
  if (turn.state === "answering") drawButton(row, "Answering");
  else if (!turn.can_be_cut) drawButton(row, "Cannot be cut");
  else if (turn.told_to_answer) drawButton(row, "Wrapping up");
  else if (!row.dataset.asking) drawButton(row, row.dataset.trouble ? "Try again" : "Answer now", true);
}

function drawOver(row) {
  row.classList.add("over");
  fill(row, null, null, "over");
  row.querySelector(".state").classList.remove("bad");
  drawButton(row, "Done");
}

// A button that is really disabled would lose the focus.
function drawButton(row, text, enabled = false) {
  write(row.querySelector("button"), text);
  row.querySelector("button").ariaDisabled = String(!enabled);
}

async function answerNow(row, id) {
  if (row.querySelector("button").ariaDisabled === "true") return;
  delete row.dataset.trouble;
  row.dataset.asking = true;
  drawButton(row, "Asking…");
  const body = JSON.stringify({ id, action: "reasoning_end" });
  const reply = await call("v1/chat/completions/control", { method: "POST", body })
    .then((response) => response.json())
    .catch(() => ({ message: "thinkcap did not answer" }));
  delete row.dataset.asking;
  if (reply.success || row.classList.contains("over")) return;
  row.dataset.trouble = `Failed: ${reply.message ?? reply.error?.message}`;
  write(row.querySelector(".state"), row.dataset.trouble);
  row.querySelector(".state").classList.add("bad");
  drawButton(row, "Try again", true);
}

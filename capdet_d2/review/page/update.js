// The update's progress, and then the model before and after it.

import { boxElement, dotAndName, framed } from "./boxes.js";
import { measured } from "./classes.js";
import { byId, fillTable, make } from "./dom.js";
import { announce, ask, command, store } from "./store.js";

const POLL_MS = 400;
const dialog = byId("updating");
let isFollowing = false,
  unseen = null; // What to show of an update that ended while the dialog was closed.

function say(title, text, { hasBar = false, hasOutcome = false } = {}) {
  byId("updating-title").textContent = title;
  byId("updating-text").textContent = text;
  byId("updating-bar").hidden = !hasBar;
  byId("outcome").hidden = byId("undo-update").hidden = !hasOutcome;
}

function showProgress({ stage, done, total }) {
  say(
    "Updating the model",
    `${stage}${total ? `: ${done} of ${total}` : "…"}\nYou can go on reviewing. Later changes go into the next update.`,
    { hasBar: true },
  );
  if (total) Object.assign(byId("updating-bar"), { max: total, value: done });
  else byId("updating-bar").removeAttribute("value");
  byId("update").textContent = total ? `Updating: ${stage} ${Math.round((100 * done) / total)}%` : "Updating…";
}

async function follow(status) {
  isFollowing = true;
  for (; status.state === "running"; status = await ask("update")) {
    showProgress(status);
    await new Promise(resume => setTimeout(resume, POLL_MS));
  }
  isFollowing = false;
  announce("updated");
  unseen = {
    updated: showOutcome,
    unchanged: () => say("Nothing new to learn", "The model already knows all your corrections."),
    undone: () =>
      say("The earlier model is back", "Your corrections are kept, and the next update learns from them again."),
    failed: () => say("The update failed", `${status.error}\n\nYour corrections are kept.`),
    idle: () =>
      say(
        "The update was interrupted",
        "The server stopped meanwhile. Your corrections are kept. Press Update model again.",
      ),
  }[status.state];
  byId("update").textContent = status.state === "updated" ? "See what changed" : "See the outcome";
  if (dialog.open) reveal();
}

function reveal() {
  const show = unseen;
  unseen = null;
  byId("update").textContent = "Update model";
  Promise.resolve(show()).catch(error => say("The outcome cannot be shown", error.message));
}

async function showOutcome() {
  const changes = await ask("changes"),
    isMeasured = changes.some(own => own.after.checked_boxes);
  const both =
    cell =>
    ({ before, after }) => {
      const [earlier, now] = [
        make("span", { className: "soft" }, before ? cell(before) : "new"),
        make("span", {}, cell(after)),
      ];
      return earlier.textContent === now.textContent ? now : make("span", {}, earlier, " → ", now);
    };
  fillTable(
    byId("changes"),
    {
      Class: own => make("bdi", {}, own.name),
      "Real boxes": both(own => own.real_boxes),
      "Checked boxes": both(own => own.checked_boxes),
      Precision: both(own => measured(own, "box_precision")),
      Recall: both(own => measured(own, "box_recall")),
      Threshold: both(own => own.threshold.toFixed(2)),
    },
    changes,
  );
  const note = isMeasured
    ? "Precision and recall are from the held-out photos that you have completed. Grey ones rest on fewer than ten boxes."
    : "Precision and recall appear once you have completed a held-out photo. Every tenth photo is one.";
  say("The model is updated", note, { hasOutcome: true });
  byId("compared").replaceChildren(make("p", { className: "soft" }, "Trying both models on a few photos…"));
  const pairs = await ask("comparison").then(
    own => own.map(pairElement),
    error => [make("p", {}, error.message)],
  );
  byId("compared").replaceChildren(...pairs);
}

function pairElement({ photo, before, after }) {
  const side = (title, boxes) =>
    make(
      "figure",
      {},
      framed(
        photo,
        0,
        boxes.map(box => boxElement(box, photo.size)),
      ),
      make("figcaption", {}, title),
    );
  const names = [...new Set([...before, ...after].map(box => box.name))];
  const legend = make(
    "p",
    { className: "legend" },
    photo.held_out ? "A held-out photo" : "A training photo",
    ...names.flatMap(dotAndName),
  );
  return make("div", { className: "pair" }, legend, side("Before", before), side("After", after));
}

const start = undo =>
  command(async () => {
    const running = await ask("update");
    if (!isFollowing)
      follow(running.state === "running" ? running : await ask("update", { run: store.state.run, undo }));
    if (!dialog.open) dialog.showModal();
  });

byId("update").onclick = () => {
  if (!unseen) return start(false);
  dialog.showModal();
  reveal();
};
byId("undo-update").onclick = () => start(true);
byId("last-changes").onclick = () =>
  command(async () => {
    if (!isFollowing) showOutcome().catch(error => say("The outcome cannot be shown", error.message));
    dialog.showModal();
  });

// An update outlasts the page that started it.
export async function resume() {
  const status = await ask("update");
  if (status.state === "running") follow(status);
}

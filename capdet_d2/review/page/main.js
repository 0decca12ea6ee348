// Switches between the views, and gives each its keys.

import * as classes from "./classes.js";
import { byId, counted } from "./dom.js";
import * as grid from "./grid.js";
import * as photo from "./photo.js";
import { command, listen, refresh, store, travel } from "./store.js";
import * as update from "./update.js";

const VIEWS = { photo, grid, classes };
let view = "photo";

function reveal(name) {
  view = name;
  for (const button of document.querySelectorAll("[data-view]")) {
    button.ariaPressed = button.dataset.view === name;
    byId(`${button.dataset.view}-view`).hidden = button.dataset.view !== name;
  }
}

function enter(name) {
  reveal(name);
  return VIEWS[name].enter(store.only ?? photo.currentName() ?? store.state.classes[0].name);
}

for (const button of document.querySelectorAll("[data-view]"))
  button.onclick = () => command(() => enter(button.dataset.view));
for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();
for (const button of document.querySelectorAll("main .bar [data-keys], #hide")) {
  const [key] = button.dataset.keys.split(" ");
  button.dataset.hint = key[0].toUpperCase() + key.slice(1);
}
byId("undo").onclick = () => command(async () => VIEWS[view].travelled(await travel("undo", "redo")));
byId("redo").onclick = () => command(async () => VIEWS[view].travelled(await travel("redo", "undo")));
byId("help").onclick = () => byId("keys").showModal();

listen("state", () => {
  document.title = `${store.state.name} · capdet review`;
  byId("run-name").textContent = store.state.name;
  const confirmed = store.state.classes.reduce((sum, own) => sum + own.confirmed, 0);
  byId("progress").textContent =
    `${counted(store.state.complete, "photo")} complete, ${counted(confirmed, "box", "boxes")} saved`;
});
listen("only", name =>
  command(async () => {
    store.only = name;
    classes.renderList();
    if (view !== "grid") reveal("photo");
    await photo.advance();
    if (view === "grid") await enter("grid");
  }),
);
listen("open", own =>
  command(() => {
    reveal("photo");
    return photo.openPhoto(own.photo.digest, own.box);
  }),
);

// An update or another tab may have changed the run. The grid is left alone, since it may hold marks.
const catchUp = () =>
  command(async () => {
    await refresh();
    if (view === "photo") await photo.enter();
  });
listen("updated", catchUp);
document.addEventListener("visibilitychange", () => document.hidden || !byId("offline").hidden || catchUp());

// A clicked button takes no focus, so that Enter goes on completing photos.
document.addEventListener("mousedown", event => {
  if (event.target.closest("dialog, select")) return;
  document.activeElement.blur();
  if (event.target.closest("button")) event.preventDefault();
});

function keyOf(event) {
  const key = event.key.toLowerCase(),
    shift = event.shiftKey && /^([a-z]|arrow.*)$/.test(key) ? "shift+" : "";
  if (event.ctrlKey || event.metaKey) return { z: `${shift}u`, y: "shift+u" }[key];
  return event.altKey ? undefined : shift + key;
}

document.addEventListener("keydown", event => {
  const key = keyOf(event),
    isTheButtons = event.key === "Enter" && event.target.matches("button");
  if (!key || isTheButtons || document.querySelector("dialog[open]") || event.target.matches("input, select")) return;
  const button = [...document.querySelectorAll("[data-keys]")].find(
    own => own.dataset.keys.split(" ").includes(key) && !own.closest("[hidden]"),
  );
  const own = key === "g" ? () => command(() => enter(view === "grid" ? "photo" : "grid")) : VIEWS[view].keys[key];
  if (!own && !button) return;
  event.preventDefault();
  if (own) own();
  else if (!event.repeat) button.click();
});

command(async () => {
  await refresh();
  await enter("photo");
  update.resume();
});

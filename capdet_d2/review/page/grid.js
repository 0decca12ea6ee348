// One class's boxes as crops, to answer many at once.

import { boxElement, framed, place } from "./boxes.js";
import { byId, counted, make } from "./dom.js";
import { act, announce, ask, command } from "./store.js";

const CONTEXT = 1.35,
  CROP_PIXELS = 256,
  CAPTION_PIXELS = 26;
const HINTS = {
  proposed: "The most doubtful come first. Mark the boxes that are wrong, or that hold only a part or a whole group.",
  confirmed: "The boxes that you have confirmed. Mark any that are wrong.",
  rejected: "The boxes that you have rejected. Mark any that are right.",
};

let name = null,
  kind = "proposed",
  tiles = [],
  hasMore = false,
  lastMarked = 0;
let starts = [0]; // Of this page, last, and of those before it.
const crops = () => [...byId("tiles").querySelectorAll(".crop")];
const marked = () => tiles.filter(tile => tile.isMarked);

export async function enter(wanted = name) {
  if (wanted !== name) starts = [0];
  name = wanted;
  byId("grid-title").textContent = name;
  byId("grid-hint").textContent = HINTS[kind];
  render();
  ({ tiles, has_more: hasMore } = await ask("grid", { name, kind, start: starts.at(-1), count: fittingTiles() }));
  if (!tiles.length && starts.length > 1) return turnPage(-1);
  if (!tiles.length) byId("grid-hint").textContent = `It has no ${kind} boxes.`;
  byId("tiles").replaceChildren(...tiles.map(tileElement));
  byId("tiles").scrollTop = lastMarked = 0;
  render();
}

const columnWidths = () => getComputedStyle(byId("tiles")).gridTemplateColumns.split(" ").map(parseFloat);

// No more than are in view, since one key accepts them all.
function fittingTiles() {
  const widths = columnWidths();
  return (
    widths.length *
    Math.max(Math.floor((byId("tiles").clientHeight + CAPTION_PIXELS) / (widths[0] + CAPTION_PIXELS)), 1)
  );
}

function tileElement({ photo, box }, index) {
  const [x, y, width, height] = box.bbox,
    side = Math.min(CONTEXT * Math.max(width, height, 24), Math.max(...photo.size));
  const corner = [x + width / 2, y + height / 2].map((middle, axis) => {
    const spare = photo.size[axis] - side;
    return spare < 0 ? spare / 2 : Math.min(Math.max(middle - side / 2, 0), spare);
  });
  const frame = framed(photo, (CROP_PIXELS * Math.max(...photo.size)) / side, [boxElement(box, photo.size)]);
  place(frame, [-corner[0], -corner[1], ...photo.size], [side, side]);
  const caption = photo.captions[0] ?? photo.file_name;
  return make(
    "figure",
    { className: "tile" },
    make("button", { className: "crop", onclick: event => mark(index, event.shiftKey) }, frame),
    make("button", { className: "open", onclick: () => announce("open", { photo, box }) }, "Open"),
    make("figcaption", { dir: "auto", title: caption }, box.score != null && `${box.score.toFixed(2)} · `, caption),
  );
}

function mark(index, isRange) {
  const isMarked = !tiles[index].isMarked,
    from = isRange ? lastMarked : index;
  for (const tile of tiles.slice(Math.min(from, index), Math.max(from, index) + 1)) tile.isMarked = isMarked;
  lastMarked = index;
  render();
}

function render() {
  const count = marked().length,
    rest = tiles.length - count;
  crops().forEach((crop, index) => (crop.ariaPressed = Boolean(tiles[index].isMarked)));
  for (const button of document.querySelectorAll("[data-kind]")) button.ariaPressed = button.dataset.kind === kind;
  Object.assign(byId("mark-all"), { disabled: !tiles.length, textContent: rest || !count ? "Mark all" : "Mark none" });
  Object.assign(byId("accept-marked"), {
    disabled: !count,
    hidden: kind === "confirmed",
    textContent: `Accept ${count || "marked"}`,
  });
  Object.assign(byId("reject-marked"), {
    disabled: !count,
    hidden: kind === "rejected",
    textContent: `Reject ${count || "marked"}`,
  });
  const settling = count ? `Reject ${count}, accept ${rest}` : `Accept ${counted(rest, "box", "boxes")}`;
  Object.assign(byId("settle"), { disabled: !tiles.length, hidden: kind !== "proposed", textContent: settling });
  byId("earlier-tiles").disabled = starts.length < 2;
  byId("more-tiles").disabled = !hasMore;
}

function answer(rejected, accepted) {
  const shown = tiles,
    actions = (own, kind) => own.map(tile => ({ photo: tile.photo.digest, kind, boxes: [tile.box] }));
  command(async () => {
    if (shown !== tiles) return; // A second press must not answer for the page that has come since.
    await act([...actions(rejected, "reject"), ...actions(accepted, "accept")]);
    await enter();
  });
}

function turnPage(by) {
  if (by > 0) starts.push(starts.at(-1) + tiles.length);
  else if (starts.length > 1) starts.pop();
  return enter();
}

function moveFocus(across, down) {
  const all = crops(),
    columns = columnWidths().length;
  const index = all.indexOf(document.activeElement);
  all[index < 0 ? 0 : index + across + down * columns]?.focus();
}

byId("accept-marked").onclick = () => answer([], marked());
byId("reject-marked").onclick = () => answer(marked(), []);
byId("settle").onclick = () =>
  answer(
    marked(),
    tiles.filter(tile => !tile.isMarked),
  );
byId("earlier-tiles").onclick = () => command(() => turnPage(-1));
byId("more-tiles").onclick = () => command(() => turnPage(1));
byId("mark-all").onclick = () => {
  const isMarked = marked().length < tiles.length;
  for (const tile of tiles) tile.isMarked = isMarked;
  render();
};
for (const button of document.querySelectorAll("[data-kind]"))
  button.onclick = () =>
    command(() => {
      [kind, starts] = [button.dataset.kind, [0]];
      return enter();
    });

export const keys = {
  arrowleft: () => moveFocus(-1, 0),
  arrowright: () => moveFocus(1, 0),
  arrowup: () => moveFocus(0, -1),
  arrowdown: () => moveFocus(0, 1),
};
export const travelled = () => enter();

// The photo with its boxes: zooming, and what mouse, pen and fingers do there. It announces "stage-…" events.

import { boxElement, isProposal, isSame, pictureUrl, place } from "./boxes.js";
import { byId, clamp, make } from "./dom.js";
import { announce } from "./store.js";

const MARGIN = 14,
  DRAG_FROM = { mouse: 4, pen: 6, touch: 9 },
  SMALL_BOX = 44,
  TAG_HEIGHT = 26;
export const FIRST_SIDE = 2048;
const HANDLES = { nw: [0, 0], n: [0.5, 0], ne: [1, 0], w: [0, 0.5], e: [1, 0.5], sw: [0, 1], s: [0.5, 1], se: [1, 1] };
const [stage, sheet, picture, layer] = ["stage", "sheet", "picture", "boxes"].map(byId);

let photo = null,
  boxes = [],
  selected = null,
  newName = "",
  loadedSide = 0;
let zoom = 1,
  centre = [0, 0]; // The photo's point that lies in the middle of the stage.

const room = () => [stage.clientWidth, stage.clientHeight];
const fitScale = () => Math.min(...room().map((side, axis) => Math.max(side - 2 * MARGIN, 1) / photo.size[axis]));
export const scale = () => zoom * fitScale();
export const isShown = () => !stage.classList.contains("loading");

export async function showPhoto(next) {
  if (photo?.digest === next?.digest && isShown()) return;
  photo = next;
  stage.classList.add("loading");
  if (!photo) return;
  picture.src = pictureUrl(photo, (loadedSide = FIRST_SIDE));
  fit();
  await picture.decode();
  stage.classList.remove("loading");
}

export function showBoxes(all, chosen, name) {
  [boxes, selected, newName] = [all, chosen, name];
  if (gesture?.hasMoved) return;
  layer.replaceChildren(
    ...boxes.map(box => {
      const score = box.score == null ? "" : ` ${box.score.toFixed(2)}`;
      const element = boxElement(box, photo.size, isProposal(box) ? `${box.name}${score}` : `✓ ${box.name}`);
      element.classList.toggle("proposed", isProposal(box));
      element.classList.toggle("selected", isSame(box, selected));
      if (isSame(box, selected)) element.append(...Object.entries(HANDLES).map(handleElement));
      return Object.assign(element, { box });
    }),
  );
  layOut();
}

function handleElement([name, shares]) {
  const handle = make("span", { className: `handle ${name} ${name.length === 1 ? "edge" : ""}`, shares });
  Object.assign(handle.style, { left: `${100 * shares[0]}%`, top: `${100 * shares[1]}%`, cursor: `${name}-resize` });
  return handle;
}

function layOut() {
  if (!photo) return;
  centre = centre.map((value, axis) => {
    const half = Math.min((room()[axis] / 2 - MARGIN) / scale(), photo.size[axis] / 2);
    return clamp(value, half, photo.size[axis] - half);
  });
  const [left, top] = room().map((side, axis) => side / 2 - centre[axis] * scale());
  const [width, height] = photo.size.map(side => side * scale());
  Object.assign(sheet.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
  for (const { box, classList } of layer.children) {
    if (!box) continue;
    classList.toggle("small", Math.min(box.bbox[2], box.bbox[3]) * scale() < SMALL_BOX);
    classList.toggle("at-top", top + box.bbox[1] * scale() < TAG_HEIGHT);
    classList.toggle("at-right", left + box.bbox[0] * scale() > room()[0] - 120);
  }
  sharpen(Math.max(width, height) * devicePixelRatio);
}

async function sharpen(side) {
  if (side <= loadedSide || !isShown()) return;
  const [own, url] = [photo, pictureUrl(photo, (loadedSide = side))];
  if (picture.src.endsWith(url)) return;
  const isLoaded = await make("img", { src: url })
    .decode()
    .then(
      () => true,
      () => false,
    );
  if (isLoaded && own === photo && url === pictureUrl(photo, loadedSide)) picture.src = url;
}

export function fit() {
  zoom = 1;
  layOut();
}

export function zoomBy(factor, around = selected ? middle(selected.bbox) : centre) {
  if (!photo) return;
  const before = zoom;
  zoom = clamp(zoom * factor, 1, Math.max(16 / fitScale(), 4));
  centre = centre.map((value, axis) => around[axis] + ((value - around[axis]) * before) / zoom);
  layOut();
}

export function toggleCloseUp() {
  if (zoom > 1 || !selected) return fit();
  const [, , width, height] = selected.bbox;
  zoomBy((0.5 * Math.min(room()[0] / width, room()[1] / height)) / scale());
  centre = middle(selected.bbox);
  layOut();
}

export function bringIntoView(box) {
  if (middle(box.bbox).some((value, axis) => Math.abs(value - centre[axis]) * scale() > room()[axis] / 2))
    centre = middle(box.bbox);
  layOut();
}

const middle = ([x, y, width, height]) => [x + width / 2, y + height / 2];
const onScreen = event => [event.clientX, event.clientY];
function onPhoto([x, y]) {
  const { left, top } = sheet.getBoundingClientRect();
  return [(x - left) / scale(), (y - top) / scale()];
}

function spanning(first, second) {
  const [a, b] = [first, second].map(point => point.map((value, axis) => clamp(value, 0, photo.size[axis])));
  const bbox = [Math.min(a[0], b[0]), Math.min(a[1], b[1]), Math.abs(a[0] - b[0]), Math.abs(a[1] - b[1])];
  return bbox.map(value => Math.round(10 * value) / 10);
}

// `bbox` after its handle at `shares` is dragged by `shift`, or without a handle the whole of it.
export function dragged(bbox, shift, shares) {
  if (!shares)
    shift = shift.map((step, axis) => clamp(step, -bbox[axis], photo.size[axis] - bbox[axis] - bbox[axis + 2]));
  const corner = end =>
    shift.map((step, axis) => bbox[axis] + end * bbox[axis + 2] + (!shares || shares[axis] === end ? step : 0));
  return spanning(corner(0), corner(1));
}

const pointers = new Map();
let gesture = null;

stage.addEventListener("pointerdown", event => {
  if (!photo || !isShown()) return;
  stage.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, onScreen(event));
  if (pointers.size > 1 || event.button > 0) return endGesture({ kind: "view" });
  const isAdding = event.shiftKey || stage.classList.contains("adding");
  const element = event.target.shares || !isAdding ? event.target.closest(".selected") : null;
  const start = onPhoto(onScreen(event));
  gesture = {
    kind: element ? "change" : "draw",
    element,
    shares: event.target.shares,
    start,
    from: onScreen(event),
    isAdding,
  };
});

stage.addEventListener("pointermove", event => {
  if (!pointers.has(event.pointerId) || !gesture) return;
  const before = [...pointers.values()];
  pointers.set(event.pointerId, onScreen(event));
  if (gesture.kind === "view") return panAndPinch(before, [...pointers.values()]);
  gesture.hasMoved ||= distance(gesture.from, onScreen(event)) > (DRAG_FROM[event.pointerType] ?? DRAG_FROM.mouse);
  if (!gesture.hasMoved) return;
  const point = onPhoto(onScreen(event)),
    shift = point.map((value, axis) => value - gesture.start[axis]);
  gesture.bbox =
    gesture.kind === "draw" ? spanning(gesture.start, point) : dragged(gesture.element.box.bbox, shift, gesture.shares);
  gesture.element ??= layer.appendChild(boxElement({ name: newName, bbox: gesture.bbox }, photo.size));
  place(gesture.element, gesture.bbox, photo.size);
});

stage.addEventListener("pointerup", event => {
  if (!pointers.delete(event.pointerId) || !gesture || pointers.size) return;
  const { kind, hasMoved, bbox, element, start, isAdding } = gesture;
  if (hasMoved && Math.min(bbox[2], bbox[3]) * scale() >= 2 && Math.min(bbox[2], bbox[3]) > 0) {
    gesture = null; // The box stays where it was dragged until the server has answered.
    return announce(`stage-${kind}`, { box: element.box, bbox });
  }
  endGesture();
  if (kind !== "view" && !hasMoved) tap(start, isAdding);
});

stage.addEventListener("pointercancel", event => pointers.delete(event.pointerId) && endGesture());
stage.addEventListener("contextmenu", event => event.preventDefault());
stage.addEventListener(
  "wheel",
  event => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    if (photo) zoomBy(Math.exp(-clamp(pixels * (event.ctrlKey ? 5 : 1), -150, 150) / 400), onPhoto(onScreen(event)));
  },
  { passive: false },
);
new ResizeObserver(layOut).observe(stage);

function endGesture(next = null) {
  gesture = next;
  showBoxes(boxes, selected, newName);
}

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
function panAndPinch(before, after) {
  const [from, to] = [before, after].map(points =>
    [0, 1].map(axis => points.reduce((sum, own) => sum + own[axis], 0) / points.length),
  );
  centre = centre.map((value, axis) => value - (to[axis] - from[axis]) / scale());
  layOut();
  if (after.length === 2) zoomBy(distance(...after) / Math.max(distance(...before), 1), onPhoto(to));
}

// A tap selects the smallest box there, and the next tap the one around it. Where there is none, it asks for a new one.
function tap(point, isAdding) {
  const holds = (bbox, slack) =>
    point.every((value, axis) => value >= bbox[axis] - slack && value <= bbox[axis] + bbox[axis + 2] + slack);
  const area = box => box.bbox[2] * box.bbox[3];
  const under = isAdding ? [] : boxes.filter(box => holds(box.bbox, 3 / scale())).sort((a, b) => area(a) - area(b));
  if (under.length) announce("stage-select", under[(under.findIndex(box => isSame(box, selected)) + 1) % under.length]);
  else if (holds([0, 0, ...photo.size], 0))
    announce(
      "stage-click",
      point.map((value, axis) => value / photo.size[axis]),
    );
  else announce("stage-select", null);
}

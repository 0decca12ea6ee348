// Reviewing one photo after another.

import { isProposal, isSame, nameButton, pictureUrl } from "./boxes.js";
import { byId, counted, make, toast } from "./dom.js";
import { pickName } from "./picker.js";
import * as stage from "./stage.js";
import { act, actInstead, ask, command, lastStep, listen, store } from "./store.js";

const REASONS = {
  typical: "A typical photo of it.",
  doubtful: "The model is unsure here.",
  unfound: "The caption names it, but the model has no sure box.",
  check: "Held out: this photo measures the model, and is never trained on.",
  other: "No class is expected here.",
};
const GLANCE_MS = 250; // A new photo cannot be completed sooner, so that a double press does not confirm it unseen.
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

let turn = { photo: null },
  selected = null,
  newName = null;
let glanced = null; // The digest of the photo that has been on show for that long.
let clicked = null; // The last click's sizes, the one in use, and its step among those to undo.
const skipped = new Set(),
  earlier = [];

const allBoxes = () => (turn.photo ? [...turn.photo.boxes, ...turn.photo.proposals] : []);
const likelyNames = () =>
  [...new Set([...turn.photo.named, ...allBoxes().map(box => box.name), newName])].filter(Boolean);
const wishes = () => ({ skipped: [...skipped], only: store.only });
const canResize = () => clicked?.bboxes.length > 1 && clicked.step === lastStep();
const isPressed = id => byId(id).ariaPressed === "true";
export const currentName = () => turn.name;

export async function enter() {
  if (turn.photo) await openPhoto(turn.photo.digest);
  else await advance();
}

export async function openPhoto(digest, box) {
  await show({ photo: await ask(`photos/${digest}`) }, box);
}

export async function advance() {
  await show(await ask("next", wishes()));
}

async function show(next, box) {
  if (next.photo?.digest === turn.photo?.digest) {
    if (JSON.stringify(next.photo?.proposals) !== JSON.stringify(turn.photo?.proposals)) glanced = null;
    turn = { ...turn, ...next };
  } else {
    if (turn.photo && !next.isEarlier) earlier.push(turn);
    turn = next;
    clicked = selected = glanced = null;
    newName = turn.photo && (turn.name ?? box?.name ?? turn.photo.named[0] ?? newName);
    press("hide", "bare", false);
  }
  const shown = stage.showPhoto(turn.photo);
  select(box ?? selected ?? turn.photo?.proposals.find(own => own.name === turn.name) ?? turn.photo?.proposals[0]);
  byId("nothing").hidden = Boolean(turn.photo);
  if (!turn.photo) return describeEnd();
  try {
    await shown;
  } catch {
    byId("nothing").replaceChildren("This photo cannot be shown. It may be gone, or changed since the training.");
    byId("nothing").hidden = false;
  }
  render();
  getReady();
  const { digest } = next.photo;
  setTimeout(() => {
    if (digest === turn.photo?.digest) glanced = digest;
    render();
  }, GLANCE_MS);
}

function describeEnd() {
  const again = make(
    "button",
    {
      onclick: () =>
        command(() => {
          skipped.clear();
          return advance();
        }),
    },
    "Show the skipped ones",
  );
  const text = `No ${store.only ? "photo of this class" : "photo"} is left to review. Press Update model to learn from your work. `;
  byId("nothing").replaceChildren(text, skipped.size ? again : "");
}

async function getReady() {
  const { photo } = await ask("following", { photo: turn.photo.digest, ...wishes() }, { isOptional: true }).catch(
    () => ({}),
  );
  if (photo) make("img", { src: pictureUrl(photo, stage.FIRST_SIDE) });
}

function select(box) {
  selected = allBoxes().find(own => isSame(own, box)) ?? null;
  render();
  if (selected) stage.bringIntoView(selected);
}

function render() {
  const { photo } = turn,
    isReady = Boolean(photo) && stage.isShown();
  stage.showBoxes(allBoxes(), selected, newName);
  describe(photo);
  byId("chips").replaceChildren(
    ...(photo ? likelyNames() : []).map((name, index) => {
      const chip = nameButton(name, { className: "chip", ariaPressed: name === newName, onclick: () => useName(name) });
      if (index < 9) chip.dataset.keys = chip.dataset.hint = index + 1;
      return chip;
    }),
  );
  const enabled = {
    accept: isReady && selected && isProposal(selected),
    reject: isReady && selected,
    rename: isReady && selected,
    resize: canResize(),
    back: earlier.length,
    skip: photo,
    complete: isReady && glanced,
    add: isReady,
    "other-name": isReady,
  };
  for (const [id, isEnabled] of Object.entries(enabled)) byId(id).disabled = !isEnabled;
  byId("resize").textContent = canResize() ? `Size ${clicked.index + 1}/${clicked.bboxes.length}` : "Size";
  byId("reopen").hidden = !photo?.complete;
  byId("skip").hidden = Boolean(photo?.complete);
  const boxes = counted(allBoxes().length, "box", "boxes");
  byId("complete").textContent = !photo ? "Complete" : photo.complete ? "Next photo" : `Complete with ${boxes}`;
}

function describe(photo) {
  const reason = photo?.complete ? "This photo is complete." : REASONS[photo?.held_out ? "check" : turn.reason];
  const hint = store.state.no_clicks ?? "Click an object or drag to box it.";
  byId("why").replaceChildren(
    ...(photo ? [make("b", { dir: "auto" }, turn.name ? `${turn.name}: ` : ""), `${reason ?? ""} ${hint}`] : []),
  );
  const captions = photo?.captions.length ? `“${photo.captions.join("” “")}”` : "";
  byId("caption").replaceChildren(captions, make("bdi", { className: "soft" }, photo?.file_name ?? ""));
}

function useName(name) {
  newName = name ?? newName;
  render();
}

function press(id, state, isOn) {
  byId(id).ariaPressed = isOn;
  byId("stage").classList.toggle(state, isOn);
}

// A command is dropped if another photo has come since it was given.
const onPhoto = work => detail => {
  const digest = turn.photo?.digest;
  command(async () => {
    try {
      if (digest && digest === turn.photo?.digest) await work(detail);
    } finally {
      render();
    }
  });
};

async function change(kind, boxes, send = act) {
  const { digest } = turn.photo;
  turn.photo = (await send([{ photo: digest, kind, boxes }]))[digest];
  if (kind !== "complete") getReady();
}

// The server may spell a name otherwise, so the new box is found by its place.
async function put(kind, boxes, send) {
  await change(kind, boxes, send);
  select(turn.photo.boxes.findLast(own => String(own.bbox) === String(boxes.at(-1).bbox)));
}

async function answer(kind) {
  if (!selected) return;
  const index = turn.photo.proposals.indexOf(selected);
  await change(kind, [selected]);
  select(index < 0 ? null : (turn.photo.proposals[index] ?? turn.photo.proposals[0]));
}

async function add(bbox) {
  press("add", "adding", false);
  press("hide", "bare", false);
  newName ??= await pickName("What is it?", likelyNames());
  if (newName) await put("accept", [{ name: newName, bbox }]);
}

async function boxAt(point) {
  byId("stage").classList.add("thinking");
  const sizes = await ask("click", { photo: turn.photo.digest, point }).finally(() =>
    byId("stage").classList.remove("thinking"),
  );
  if (!sizes.bboxes.length) return toast("No object was found there. Drag to draw its box.");
  const before = lastStep(),
    index = likeTheLast(sizes.bboxes) ?? sizes.best;
  await add(sizes.bboxes[index]);
  clicked = lastStep() === before ? null : { ...sizes, index, name: newName, step: lastStep() };
}

// One photo's objects of a class are mostly of one size, so the user has to choose it only once.
function likeTheLast(bboxes) {
  const last = turn.photo.boxes.findLast(box => box.name === newName)?.bbox;
  if (!last) return null;
  const gaps = bboxes.map(bbox => Math.abs(Math.log((bbox[2] * bbox[3]) / (last[2] * last[3]))));
  return gaps.indexOf(Math.min(...gaps));
}

async function nextSize() {
  if (!canResize()) return;
  clicked.index = (clicked.index + 1) % clicked.bboxes.length;
  await put("accept", [{ name: clicked.name, bbox: clicked.bboxes[clicked.index] }], actInstead);
  clicked.step = lastStep();
}

async function rename() {
  const box = selected,
    name =
      box &&
      (await pickName(
        `Rename this ${box.name}`,
        likelyNames().filter(own => own !== box.name),
      ));
  if (name) await put("replace", [box, { name, bbox: box.bbox, crowd: box.crowd }]);
}

const reshape = ({ box, bbox }) => put("replace", [box, { name: box.name, bbox, crowd: box.crowd }]);

function nudge(direction, isResizing) {
  const shift = direction.map(sign => sign * Math.max(3 / stage.scale(), 0.1));
  return selected && reshape({ box: selected, bbox: stage.dragged(selected.bbox, shift, isResizing ? [1, 1] : null) });
}

function step(by) {
  const boxes = allBoxes(),
    index = selected ? boxes.indexOf(selected) + by : Math.min(by, 0);
  select(boxes.at(index % boxes.length));
}

async function complete() {
  if (isPressed("hide")) return press("hide", "bare", false); // Hidden boxes are not confirmed unseen.
  if (!turn.photo.complete) await change("complete", turn.photo.proposals);
  await advance();
}

async function back() {
  const last = earlier.pop();
  if (last) await show({ ...last, photo: await ask(`photos/${last.photo.digest}`), isEarlier: true });
}

const buttons = {
  accept: onPhoto(() => answer("accept")),
  reject: onPhoto(() => answer("reject")),
  rename: onPhoto(rename),
  resize: onPhoto(nextSize),
  complete: onPhoto(complete),
  reopen: onPhoto(() => change("reopen", [])),
  skip: onPhoto(() => {
    skipped.add(turn.photo.digest);
    return advance();
  }),
  back: () => command(back),
  "other-name": onPhoto(async () => useName(await pickName("New boxes are", []))),
  add: () => press("add", "adding", !isPressed("add")),
  hide: () => press("hide", "bare", !isPressed("hide")),
  "zoom-in": () => stage.zoomBy(1.5),
  "zoom-out": () => stage.zoomBy(1 / 1.5),
  "zoom-fit": stage.fit,
};
for (const [id, work] of Object.entries(buttons)) byId(id).onclick = work;

// Those that have no button. They may be held down.
export const keys = {
  j: onPhoto(() => step(1)),
  k: onPhoto(() => step(-1)),
  z: stage.toggleCloseUp,
  escape: onPhoto(() => {
    press("add", "adding", false);
    select(null);
  }),
};
for (const [key, direction] of Object.entries(ARROWS)) {
  keys[key] = onPhoto(() => nudge(direction, false));
  keys[`shift+${key}`] = onPhoto(() => nudge(direction, true));
}

listen(
  "stage-select",
  onPhoto(box => {
    if (isSame(box, selected) && isProposal(box))
      toast("To box something inside it, first reject it or press “New box”.");
    select(box);
  }),
);
listen("stage-click", onPhoto(boxAt));
listen(
  "stage-draw",
  onPhoto(({ bbox }) => add(bbox)),
);
listen("stage-change", onPhoto(reshape));

// Shows what an undo or a redo has changed.
export async function travelled(photos) {
  if (photos.length > 1) toast(`Changed ${photos.length} photos.`);
  const photo = photos.length > 1 ? photos.find(own => own.digest === turn.photo?.digest) : photos[0];
  if (!photo) return;
  const isEarlier = earlier.at(-1)?.photo.digest === photo.digest;
  await show({ ...(isEarlier && earlier.pop()), photo, isEarlier });
  select(selected ?? photo.proposals[0]);
}

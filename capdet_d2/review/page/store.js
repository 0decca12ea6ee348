// Talks to the server. The page shows a change only after the server has put it on the disk.

import { byId, toast } from "./dom.js";

const RETRY_MS = 700,
  MOST_UNDOS = 200;

const history = { undo: [], redo: [] }; // Steps, each a list of actions.
const events = new EventTarget();
export const store = { state: null, only: null };
export const announce = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
export const listen = (name, listener) => events.addEventListener(name, event => listener(event.detail));

// Tries until the server answers, unless the answer `isOptional`. Every action may be sent twice without harm.
export async function ask(path, body, { isOptional = false } = {}) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  for (;;) {
    let response, text;
    try {
      response = await fetch(`/api/${path}`, options);
      text = await response.text();
    } catch (error) {
      if (isOptional) throw error;
      const fate = saving ? "Your last change is not saved yet, and all before it are." : "All your changes are saved.";
      byId("offline").textContent =
        `The server has stopped. ${fate} Start capdet review again on this port, and the page goes on.`;
      byId("offline").hidden = false;
      await new Promise(resume => setTimeout(resume, RETRY_MS));
      continue;
    }
    byId("offline").hidden = true;
    if (response.ok) return JSON.parse(text);
    const isExplained = response.headers.get("Content-Type") === "application/json";
    throw new Error(isExplained ? JSON.parse(text).error : response.statusText);
  }
}

// Commands run one after another, so that quick keys each see what the last one did.
let queue = Promise.resolve(),
  waiting = 0,
  saving = false;
export function command(work) {
  if (!byId("offline").hidden) return toast("Nothing can be changed while the server is stopped.");
  waiting++;
  document.body.ariaBusy = true;
  queue = queue
    .then(work)
    .catch(error => toast(error.message))
    .finally(() => (document.body.ariaBusy = --waiting > 0));
}
addEventListener("beforeunload", event => saving && event.preventDefault());

export async function refresh(state) {
  state ??= await ask("state");
  if (store.state && store.state.run !== state.run)
    throw new Error("This address now serves another run. Load the page again.");
  const isFirst = !store.state;
  store.state = state;
  if (isFirst) Object.assign(history, JSON.parse(sessionStorage.getItem(state.run)));
  keepHistory();
  announce("state");
}

function keepHistory() {
  for (const name of ["undo", "redo"]) byId(name).disabled = !history[name].length;
  history.undo = history.undo.slice(-MOST_UNDOS);
  sessionStorage.setItem(store.state.run, JSON.stringify(history));
}

async function send(actions) {
  saving = true;
  try {
    return await ask("actions", { run: store.state.run, actions });
  } finally {
    saving = false;
  }
}

// Each action is { photo, kind, boxes }. Together they are one step to undo. Returns the photos as they are now.
export async function act(actions) {
  const answer = await send(actions);
  if (answer.undo.length) {
    history.undo.push(answer.undo);
    history.redo = [];
  }
  await refresh(answer.state);
  return answer.photos;
}

export const lastStep = () => history.undo.at(-1);

// Does `actions` in place of the last step.
export async function actInstead(actions) {
  const earlier = lastStep();
  const photos = await act([...earlier, ...actions]);
  if (lastStep() !== earlier) history.undo.push([...history.undo.pop(), ...history.undo.pop()]);
  keepHistory();
  return photos;
}

// Undoes or redoes a step, and returns the photos that it touched.
export async function travel(from, to) {
  if (!history[from].length) return [];
  const answer = await send(history[from].at(-1));
  history[from].pop();
  if (answer.undo.length) history[to].push(answer.undo);
  await refresh(answer.state);
  return Object.values(answer.photos);
}

// Asks for a class's name, known or new.

import { nameButton } from "./boxes.js";
import { byId, make } from "./dom.js";
import { store } from "./store.js";

const MOST_LISTED = 60;
const [dialog, input, list] = ["picker", "picker-text", "picker-list"].map(byId);
let names = [],
  chosen = 0,
  answer = null;

// Gives null if the user cancels. The `likely` names come first.
export function pickName(title, likely) {
  names = [...new Set([...likely, ...store.state.classes.map(own => own.name)])];
  byId("picker-title").textContent = title;
  input.value = "";
  answer = null;
  fill(0);
  dialog.showModal();
  return new Promise(resolve => dialog.addEventListener("close", () => resolve(answer), { once: true }));
}

function fill(index) {
  const typed = input.value.trim(),
    lower = typed.toLowerCase();
  const rank = name => (name.toLowerCase() === lower ? 0 : name.toLowerCase().startsWith(lower) ? 1 : 2);
  const matching = names.filter(name => name.toLowerCase().includes(lower)).sort((a, b) => rank(a) - rank(b));
  const option = name => ({
    className: "chip",
    onclick: () => {
      answer = name;
      dialog.close();
    },
  });
  list.replaceChildren(...matching.slice(0, MOST_LISTED).map(name => nameButton(name, option(name))));
  if (typed && !matching.some(name => rank(name) === 0))
    list.append(make("button", option(typed), "New class:", make("bdi", {}, typed)));
  chosen = (index + list.children.length) % list.children.length;
  [...list.children].forEach((button, own) => (button.ariaPressed = own === chosen));
  list.children[chosen]?.scrollIntoView({ block: "nearest" });
}

input.addEventListener("input", () => fill(0));
input.addEventListener("keydown", event => {
  if (event.isComposing || !["Enter", "ArrowDown", "ArrowUp"].includes(event.key)) return;
  event.preventDefault();
  if (event.key === "Enter") list.children[chosen]?.click();
  else fill(chosen + (event.key === "ArrowDown" ? 1 : -1));
});

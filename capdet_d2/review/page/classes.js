// The classes, as a list to choose from and as a table of their figures.

import { nameButton } from "./boxes.js";
import { byId, counted, fillTable, make, percent } from "./dom.js";
import { announce, listen, refresh, store } from "./store.js";

const ROUGH_BELOW = 10; // Checked boxes.
export const measured = (figures, key) =>
  make("span", { className: figures.checked_boxes < ROUGH_BELOW ? "soft" : "" }, percent(figures[key]));

const COLUMNS = {
  Class: own => make("bdi", {}, own.name),
  Verdict: own => make("span", { className: `badge ${own.level}`, title: own.reason }, own.verdict),
  "Complete photos": own => own.photos,
  Confirmed: own => own.confirmed,
  Rejected: own => own.rejected,
  "Checked boxes": own => own.checked_boxes ?? 0,
  Precision: own => measured(own, "box_precision"),
  Recall: own => measured(own, "box_recall"),
  Threshold: own => own.threshold?.toFixed(2) ?? "–",
};

export function renderList() {
  const { classes } = store.state,
    all = "All classes";
  const choice = name => ({ ariaPressed: store.only === name, onclick: () => announce("only", name) });
  const count = own =>
    make(
      "span",
      { className: "soft", title: counted(own.confirmed, "confirmed box", "confirmed boxes") },
      own.confirmed || "",
    );
  byId("class-list").replaceChildren(
    make("button", choice(null), all),
    ...classes.map(own => nameButton(own.name, choice(own.name), count(own))),
  );
  byId("only").replaceChildren(new Option(all, ""), ...classes.map(own => new Option(own.name, own.name)));
  byId("only").value = store.only ?? "";
}

export async function enter() {
  await refresh();
}

export const keys = {};
export const travelled = () => {};

byId("only").onchange = ({ target }) => {
  announce("only", target.value || null);
  target.blur();
};
listen("state", () => {
  renderList();
  if (!byId("classes-view").hidden) fillTable(byId("figures"), COLUMNS, store.state.classes, 2);
  byId("last-changes").hidden = !store.state.has_changes;
});

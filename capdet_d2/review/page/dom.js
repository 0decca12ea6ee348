// Text reaches the page only through here or through textContent, so it is never read as markup.

export const byId = id => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(child => child || child === 0));
  return element;
}

export const counted = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
export const percent = share => (share == null ? "–" : `${Math.round(100 * share)}%`);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// `columns` has each one's title, and the function that gives a row's cell. The first `words` of them are no numbers.
export function fillTable(table, columns, rows, words = 1) {
  const line = (tag, cells) =>
    make("tr", {}, ...cells.map((cell, index) => make(tag, { className: index < words ? "" : "number" }, cell)));
  table.replaceChildren(
    make("thead", {}, line("th", Object.keys(columns))),
    make(
      "tbody",
      {},
      ...rows.map(row =>
        line(
          "td",
          Object.values(columns).map(cell => cell(row)),
        ),
      ),
    ),
  );
}

let toastTimer;
export function toast(text) {
  Object.assign(byId("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), 2000 + 50 * text.length);
}

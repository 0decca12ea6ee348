// Boxes, photos and class names as elements. A bbox is x, y, width, height in the photo's pixels.

import { make } from "./dom.js";
import { store } from "./store.js";

export const isProposal = box => "score" in box;
export const isSame = (a, b) => Boolean(a && b) && a.name === b.name && String(a.bbox) === String(b.bbox);

// The photo, at least `pixels` along if it is that large. Few sizes are asked for, so that the browser's copies serve.
export function pictureUrl(photo, pixels) {
  const side = 2 ** Math.ceil(Math.log2(Math.min(Math.max(pixels, 1024), Math.max(...photo.size))));
  return `/photos/${photo.digest}?side=${side}`;
}

export function coloured(element, name) {
  element.style.setProperty("--colour", store.state.classes.find(own => own.name === name)?.colour ?? "#fff");
  return element;
}

export const dotAndName = name => [coloured(make("span", { className: "dot" }), name), make("bdi", {}, name)];
export const nameButton = (name, properties, ...more) => make("button", properties, ...dotAndName(name), ...more);

export function place(element, bbox, size) {
  ["left", "top", "width", "height"].forEach(
    (side, index) => (element.style[side] = `${(100 * bbox[index]) / size[index % 2]}%`),
  );
  return element;
}

export function boxElement(box, size, tag) {
  const element = make("div", { className: "box" }, tag && make("span", { className: "tag", dir: "auto" }, tag));
  return coloured(place(element, box.bbox, size), box.name);
}

export function framed(photo, pixels, boxes) {
  const picture = make("img", { src: pictureUrl(photo, pixels), alt: photo.file_name, draggable: false });
  const frame = make("div", { className: "framed" }, picture, ...boxes);
  frame.style.aspectRatio = photo.size.join(" / ");
  return frame;
}

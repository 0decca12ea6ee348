"""Labelled boxes and maps on photos."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from capdet_d2.boxes.pasting import mask_in_window, pixel_window
from capdet_d2.outputs.fonts import drawable, font_for

if TYPE_CHECKING:
    from detectron2.structures import Instances
    from torch import Tensor

    from capdet_d2.boxes.selection import Selected, View

# All light enough to carry dark text.
COLOURS = (
    *("#ffd43b", "#4dabf7", "#ff8787", "#69db7c", "#da77f2", "#ffa94d"),
    *("#3bc9db", "#f783ac", "#a9e34b", "#9fa8ff", "#38d9a9", "#e6c8a0"),
)
INK = "#15181d"
PANEL_SIDE = 480
RANKED_BOXES = 5
MASK_OPACITY = 0.45
_GAP = 6

Corners = tuple[float, float, float, float]


class Mark(NamedTuple):
    """A box to draw, as xyxy shares of the photo. A `mask` in 0-1 spans the box."""

    box: Sequence[float]
    name: str = ""
    score: float | None = None
    colour: int = 0
    mask: np.ndarray | None = None


def marks_of(found: "Instances", names: Sequence[str]) -> list[Mark]:
    boxes = found.pred_boxes.tensor / found.pred_boxes.tensor.new_tensor(found.image_size[::-1] * 2)
    rows = zip(boxes.tolist(), found.scores.tolist(), found.pred_classes.tolist(), strict=True)
    return [Mark(box, names[label], score, label) for box, score, label in rows]


def fitted(photo: Image.Image, longest: int) -> Image.Image:
    """A copy whose longer side is `longest`, without the photo's metadata."""
    width, height = (max(round(side * longest / max(photo.size)), 1) for side in photo.size)
    picture = photo.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2.0)
    picture.info = {}
    return picture


def draw_marks(photo: Image.Image, marks: Sequence[Mark], longest: int) -> Image.Image:
    """A copy at `longest` pixels along, with `marks`, which come best first and lie on top in that order."""
    picture = fitted(photo, longest)
    pen, scale = ImageDraw.Draw(picture), math.sqrt(picture.width * picture.height)
    line, text_size = max(round(scale / 220), 2), max(round(scale / 38), 11)
    boxes = [np.multiply(mark.box, [picture.width - 1, picture.height - 1] * 2).round().tolist() for mark in marks]
    for mark in reversed(marks):
        _tint(picture, mark)
    for mark, box in zip(marks[::-1], boxes[::-1], strict=True):
        pen.rounded_rectangle(box, line, outline=COLOURS[mark.colour % len(COLOURS)], width=line)
    tags: list[tuple[Corners, Image.Image]] = []
    for mark, box in zip(marks, boxes, strict=True):
        if mark.name:
            tag = _tag(mark, text_size)
            tags.append((_place(tag.size, box, picture.size, [corners for corners, _ in tags]), tag))
    for corners, tag in reversed(tags):
        picture.paste(tag, (int(corners[0]), int(corners[1])))
    return picture


def draw_map(photo: Image.Image, values: "Tensor", longest: int) -> Image.Image:
    """The photo in grey, glowing where the map `values` [rows, columns] is high."""
    from matplotlib import colormaps  # Here, since most predictions draw no map.

    picture = fitted(photo, longest).convert("L").convert("RGB")
    values = values.float().cpu() - min(float(values.min()), 0)
    levels = Image.fromarray((values / values.max().clamp(min=1e-6) * 255).byte().numpy())
    heat = colormaps["inferno"](np.asarray(levels.resize(picture.size, Image.Resampling.BICUBIC)), bytes=True)
    return Image.blend(picture, Image.fromarray(heat[:, :, :3]), 0.6)


def draw_word_maps(view: "View", words: Sequence[str], presence: Sequence[float], ranked: "Selected") -> Image.Image:
    """A row for each word: its map and presence, then its best boxes with their ranks (Ye et al., Fig. 8, 9 and 11)."""
    panels = []
    for column, word in enumerate(words):
        own = ranked.columns == column
        best = zip(ranked.boxes[own][:RANKED_BOXES].tolist(), ranked.scores[own].tolist(), strict=False)
        marks = [Mark(box, f"#{rank + 1}", score, rank) for rank, (box, score) in enumerate(best)]
        heat = draw_map(view.photo, view.maps[column], PANEL_SIDE)
        heat.paste(_tag(Mark((), word, presence[column]), 14))
        panels += [heat, draw_marks(view.photo, marks, PANEL_SIDE)]
    return sheet(panels, columns=2)


def sheet(pictures: Sequence[Image.Image], columns: int) -> Image.Image:
    """The pictures in a grid, row by row."""
    width, height = (max(picture.size[axis] for picture in pictures) + _GAP for axis in (0, 1))
    page = Image.new("RGB", (columns * width - _GAP, math.ceil(len(pictures) / columns) * height - _GAP), "white")
    for index, picture in enumerate(pictures):
        page.paste(picture, (index % columns * width, index // columns * height))
    return page


def _tint(picture: Image.Image, mark: Mark) -> None:
    if mark.mask is not None:
        box = np.multiply(mark.box, picture.size * 2).tolist()
        window = pixel_window(box, picture.size)
        opacity = mask_in_window(mark.mask, box, window) * np.uint8(255 * MASK_OPACITY)
        picture.paste(COLOURS[mark.colour % len(COLOURS)], window, Image.fromarray(opacity))


def _tag(mark: Mark, size: int) -> Image.Image:
    name, score = drawable(mark.name), "" if mark.score is None else f" {mark.score:.2f}"
    name_font, score_font, margin = font_for(name, size), font_for(score, size), size // 3
    name_end = margin + name_font.getlength(name)
    width = round(name_end + score_font.getlength(score) + margin)
    tag = Image.new("RGB", (width, round(1.4 * size)), COLOURS[mark.colour % len(COLOURS)])
    pen = ImageDraw.Draw(tag)
    pen.text((margin, 1.05 * size), name, INK, name_font, anchor="ls")
    pen.text((name_end, 1.05 * size), score, INK, score_font, anchor="ls")
    return tag


def _place(size: tuple[int, int], box: list[float], room: tuple[int, int], taken: list[Corners]) -> Corners:
    """Above the box's corner, unless a better box's tag is there and another place on the box is free."""
    left = max(min(box[0], room[0] - size[0]), 0)
    tops = (box[1] - size[1] + 1, box[1], box[3] - size[1] + 1, box[3])
    places = [(left, top, left + size[0], top + size[1]) for top in tops if 0 <= top <= room[1] - size[1]]
    free = [a for a in places if not any(a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3] for b in taken)]
    return (free or places or [(left, 0, left + size[0], size[1])])[0]

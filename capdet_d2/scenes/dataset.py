"""Lays things out on backdrops, and writes the scenes as a dataset in COCO's formats."""

from dataclasses import dataclass
from itertools import accumulate, combinations
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image, ImageFilter, ImageOps

from capdet_d2.scenes.backdrops import draw_backdrop
from capdet_d2.scenes.objects import OBJECTS
from capdet_d2.scenes.sketch import INK
from capdet_d2.scenes.theme import Thing
from capdet_d2.storage.files import atomic_path, write_json, write_text
from capdet_d2.storage.ownership import Manifest

Box = tuple[int, int, int, int]  # x, y, width, height in pixels

_WIDTH, _HEIGHT = 400, 300
_SIZES = {1: (110, 220), 2: (100, 165), 3: (85, 130)}  # A thing's size in pixels, by how many share the scene.
_CLEARANCE = 6
_ROW_STEP = 0.8  # Of a thing's width.
_CAPTIONS = 2


@dataclass(frozen=True)
class _Scene:
    image: Image.Image
    things: list[Thing]
    boxes: list[Box]
    captions: list[str]


def write_scenes(folder: Path, count: int, seed: int, manifest: Manifest | None = None, *, rows: bool = False) -> None:
    """Write `images/*.jpg`, `captions.json`, `instances.json` and `classes.txt` into `folder`.

    A scene depends only on the seed and its number. Each has two captions that name all its classes.
    With `rows`, every third one shows things of one class that touch each other.
    """
    class_ids = {name: number for number, name in enumerate(OBJECTS.classes, 1)}
    images: list[dict[str, Any]] = []
    captions: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    for number in range(1, count + 1):
        scene = _compose(Random(f"objects {seed} {number}"), is_row=rows and number % 3 == 2)
        file_name = f"{number:05d}.jpg"
        with atomic_path(folder / "images" / file_name, manifest) as partial:
            scene.image.save(partial, quality=92, subsampling=0)
        images.append({"id": number, "file_name": file_name, "width": _WIDTH, "height": _HEIGHT})
        for caption in scene.captions:
            captions.append({"id": len(captions) + 1, "image_id": number, "caption": caption})
        for thing, box in zip(scene.things, scene.boxes, strict=True):
            ids = {"id": len(boxes) + 1, "image_id": number, "category_id": class_ids[thing.name]}
            boxes.append({**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    categories = [{"id": number, "name": name} for name, number in class_ids.items()]
    write_json(folder / "captions.json", {"images": images, "annotations": captions}, manifest)
    write_json(folder / "instances.json", {"images": images, "annotations": boxes, "categories": categories}, manifest)
    write_text(folder / "classes.txt", "".join(f"{name}\n" for name in OBJECTS.classes), manifest)


def _compose(rng: Random, is_row: bool) -> _Scene:
    image, backdrop = draw_backdrop((_WIDTH, _HEIGHT), rng)
    count = 0 if rng.random() < OBJECTS.empty_share else rng.choice([1, 1, 2, 2, 3])
    names = [rng.choice(OBJECTS.classes)] * max(count, 2) if is_row else rng.choices(OBJECTS.classes, k=count)
    things = [OBJECTS.draw(name, rng) for name in names]
    cut_outs = [
        thing.sketch.render(
            size=rng.uniform(*_SIZES[3 if is_row else count]),
            tilt=rng.uniform(-14, 14),
            stretch=rng.choice([-1, 1]) * rng.uniform(0.9, 1.1),
        )
        for thing in things
    ]
    boxes = (_row if is_row else _layout)([cut_out.size for cut_out in cut_outs], rng)
    for cut_out, (x, y, _, _) in zip(cut_outs, boxes, strict=True):
        shadow = ImageOps.expand(cut_out.getchannel("A").point(lambda alpha: alpha // 5), 4)
        image.paste(INK, (x - 2, y - 1), shadow.filter(ImageFilter.BoxBlur(3)))
        image.paste(cut_out, (x, y), cut_out)
    return _Scene(image, things, boxes, [OBJECTS.caption(things, backdrop, rng) for _ in range(_CAPTIONS)])


def _layout(sizes: list[tuple[int, int]], rng: Random) -> list[Box]:
    """The first random layout in which the boxes keep apart, or else the least crowded of those tried."""
    tried = []
    for _ in range(60):
        boxes = [(_position(_WIDTH - w, rng), _position(_HEIGHT - h, rng), w, h) for w, h in sizes]
        crowding = sum(_overlap(first, second) for first, second in combinations(boxes, 2))
        tried.append((crowding, boxes))
        if not crowding:
            break
    return min(tried)[1]


def _row(sizes: list[tuple[int, int]], rng: Random) -> list[Box]:
    """Side by side, each a little in front of the last."""
    lefts = list(accumulate((round(_ROW_STEP * width) for width, _ in sizes[:-1]), initial=0))
    start, tallest = _position(_WIDTH - lefts[-1] - sizes[-1][0], rng), max(height for _, height in sizes)
    middle = _position(_HEIGHT - tallest, rng) + tallest // 2
    return [
        (start + left, middle - height // 2, width, height) for left, (width, height) in zip(lefts, sizes, strict=True)
    ]


def _position(room: int, rng: Random) -> int:
    return rng.randint(_CLEARANCE, room - _CLEARANCE)


def _overlap(first: Box, second: Box) -> int:
    width, height = (
        max(0, min(first[i] + first[i + 2], second[i] + second[i + 2]) - max(first[i], second[i]) + _CLEARANCE)
        for i in (0, 1)
    )
    return width * height

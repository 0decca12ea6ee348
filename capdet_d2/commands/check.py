"""Tell what training would use, skip and lack, without loading a model."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capdet_d2.commands.inputs import add_input_arguments, listed_classes, read_inputs_beside_boxes

if TYPE_CHECKING:
    from capdet_d2.readers import BoxedCollection, ClassName, Photo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--classes", type=Path, metavar="FILE", help="also count the photos that mention each class")
    parser.add_argument("--boxes", type=Path, metavar="COCO_YOLO_OR_VOC", help="real boxes for some photos")
    parser.add_argument("--json", action="store_true", help="print only one JSON line for each usable photo")


def run(args: argparse.Namespace) -> None:
    from capdet_d2.messages import examples
    from capdet_d2.readers import read_boxes

    classes, collection = listed_classes(args), read_inputs_beside_boxes(args)
    boxed = None
    if args.boxes:
        boxed = read_boxes(args.boxes, args.images, purpose="training", split=args.split, encoding=args.encoding)
    sources = [source for source in (collection, boxed) if source]
    photos = collection.photos if collection else []
    if args.json:
        for note in (note for source in sources for note in source.splits.notes):
            print(note, file=sys.stderr)
        for note in boxed.notes if boxed else ():
            print(note, file=sys.stderr)
        left_out = {path.resolve() for source in sources for path in source.splits.left_out} if boxed else set()
        for line in _json_lines(photos, boxed, left_out):
            print(json.dumps(line))
        return
    if collection:
        print(collection.summary())
        # A wrong column or encoding shows at a glance.
        first = next(photo for photo in photos if photo.captions)
        print(f"For example, {examples([first.file_name])}: {examples(first.captions[: 5 if first.tagged else 1])}")
    if boxed:
        print(boxed.summary())
        _print_boxes(boxed)
    if classes and photos:
        _print_mentions(photos, classes)


def _json_lines(photos: list["Photo"], boxed: "BoxedCollection | None", left_out: set[Path]) -> list[dict[str, Any]]:
    """A photo that one source puts in another split is left out of both."""

    def line(photo: "Photo") -> dict[str, Any]:
        return {key: getattr(photo, key) for key in ("file_name", "width", "height", "captions")}

    if boxed is None:
        return list(map(line, photos))
    lines = {photo.path.resolve(): line(photo) for photo in photos}
    for entry in boxed.photos:
        boxes, rejected = (
            [{"label": boxed.categories[box.category_id], "bbox": [round(side, 2) for side in box.xywh]} for box in own]
            for own in (entry.boxes, entry.rejected)
        )
        partial = {} if entry.complete else {"complete": False, "rejected": rejected}
        lines.setdefault(entry.photo.path.resolve(), line(entry.photo)).update({"boxes": boxes} | partial)
    return sorted((own for path, own in lines.items() if path not in left_out), key=lambda own: own["file_name"])


def _print_boxes(boxed: "BoxedCollection") -> None:
    from capdet_d2.messages import examples

    counts = Counter(box.category_id for entry in boxed.photos for box in entry.boxes)
    print("\nBoxes of each class:")
    for key in sorted(boxed.categories, key=lambda key: -counts[key]):
        print(f"{counts[key]:>9,}  {examples([boxed.categories[key]])}")


def _print_mentions(photos: list["Photo"], classes: list["ClassName"]) -> None:
    from capdet_d2.messages import examples
    from capdet_d2.text import find_mentions

    synonyms = {entry.name: entry.synonyms for entry in classes}
    counts = find_mentions([photo.captions for photo in photos], synonyms, [photo.tagged for photo in photos]).counts()
    print("\nPhotos that mention each class:")
    for name in sorted(synonyms, key=lambda name: -counts.get(name, 0)):
        print(f"{counts.get(name, 0):>9,}  {examples([name])}")
    if unmentioned := [name for name in synonyms if not counts.get(name)]:
        print(f"\nNever mentioned: {examples(unmentioned, len(unmentioned))}")
        print("Add captions that name them, or the captions' words for them as 'name: synonym, synonym'.")

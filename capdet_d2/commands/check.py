"""Tell what training would use, skip and lack, without loading a model."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from capdet_d2.commands.inputs import add_input_arguments, read_inputs

if TYPE_CHECKING:
    from capdet_d2.readers import ClassName, Photo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--classes", type=Path, metavar="FILE", help="also count the photos that mention each class")
    parser.add_argument("--json", action="store_true", help="print only one JSON line for each usable photo")


def run(args: argparse.Namespace) -> None:
    from capdet_d2.messages import examples
    from capdet_d2.readers import read_classes

    classes = read_classes(args.classes) if args.classes else []
    collection = read_inputs(args)
    if args.json:
        for photo in collection.photos:
            print(json.dumps({key: getattr(photo, key) for key in ("file_name", "width", "height", "captions")}))
        return
    print(collection.summary())
    # A wrong column or encoding shows at a glance.
    first = next(photo for photo in collection.photos if photo.captions)
    print(f"For example, {examples([first.file_name])}: {examples(first.captions[:1])}")
    if classes:
        _print_mentions(collection.photos, classes)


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

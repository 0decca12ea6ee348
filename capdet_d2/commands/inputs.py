"""The flags that name photos and captions, shared by the commands that read them."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from capdet_d2.readers import ClassName, Collection, ReadOptions


def add_input_arguments(parser: argparse.ArgumentParser, needs_images: bool = True) -> None:
    group = parser.add_argument_group("photos and captions")
    group.add_argument("--images", type=Path, required=needs_images, metavar="DIR", help="photos, or .tar shards")
    group.add_argument("--captions", type=Path, metavar="FILE", help="captions or tags (default: found in --images)")
    group.add_argument("--image-column", metavar="NAME", help="the column that names the photo")
    group.add_argument("--caption-column", metavar="NAME", help="the captions or tags; several as A,B or A..Z")
    group.add_argument("--tags", action="store_true", help="the text is tags, separated by commas or semicolons")
    group.add_argument("--tag-separator", metavar="TEXT", help="what stands between tags instead, such as 'space'")
    group.add_argument("--tags-from", choices=["folders", "keywords"], help="take tags from there, not from a file")
    group.add_argument("--embedded-captions", action="store_true", help="take the captions from inside the photos")
    group.add_argument("--keep-untagged", action="store_true", help="a photo without tags shows none of the classes")
    add_split_and_encoding(group, "train")


def add_split_and_encoding(parser: argparse._ActionsContainer, default_split: str) -> None:
    parser.add_argument(
        "--split", metavar="NAMES", help=f"declared splits to read, such as train,val or all (default: {default_split})"
    )
    parser.add_argument("--encoding", metavar="NAME", help="of text that is not Unicode, such as cp1251")


def read_options(args: argparse.Namespace) -> "ReadOptions":
    from capdet_d2.readers import ReadOptions

    return ReadOptions(**{field.name: getattr(args, field.name) for field in fields(ReadOptions)})


def listed_classes(args: argparse.Namespace) -> "list[ClassName]":
    from capdet_d2.readers import read_classes

    return read_classes(args.classes, args.encoding) if getattr(args, "classes", None) else []


def read_inputs(args: argparse.Namespace) -> "Collection":
    from capdet_d2.readers import read_collection

    words = [word for entry in listed_classes(args) for word in (entry.name, *entry.synonyms)]
    return read_collection(args.images, args.captions, read_options(args), words)


def read_inputs_beside_boxes(args: argparse.Namespace) -> "Collection | None":
    """None if there are only boxes, which are enough to train on."""
    from capdet_d2.readers import NoCaptions

    try:
        return read_inputs(args)
    except NoCaptions:
        if args.captions or not args.boxes:
            raise
        return None

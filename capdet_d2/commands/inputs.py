"""The flags that name photos and captions, shared by the commands that read them."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from capdet_d2.readers import Collection, ReadOptions


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("photos and captions")
    group.add_argument("--images", type=Path, required=True, metavar="DIR", help="folder of photos or of .tar shards")
    group.add_argument("--captions", type=Path, metavar="FILE", help="captions or tags (default: found in --images)")
    group.add_argument("--image-column", metavar="NAME", help="the column that names the photo")
    group.add_argument("--caption-column", metavar="NAME", help="the column that holds the captions or tags")
    group.add_argument("--tags", action="store_true", help="the text is tags, separated by commas or semicolons")
    group.add_argument(
        "--encoding", metavar="NAME", help="encoding of the captions, such as cp1251 (default: detected)"
    )
    group.add_argument("--tags-from", choices=["folders", "keywords"], help="take tags from there, not from a file")


def read_options(args: argparse.Namespace) -> "ReadOptions":
    from capdet_d2.readers import ReadOptions

    return ReadOptions(args.image_column, args.caption_column, args.tags, args.encoding, args.tags_from)


def read_inputs(args: argparse.Namespace) -> "Collection":
    from capdet_d2.readers import read_collection

    return read_collection(args.images, args.captions, read_options(args))

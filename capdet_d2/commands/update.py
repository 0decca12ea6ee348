"""Teach a run its corrections, new photos or new classes."""

import argparse
from pathlib import Path

from capdet_d2.commands.inputs import add_input_arguments, read_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the --output of a training")
    add_input_arguments(parser, needs_images=False)
    parser.add_argument("--classes", type=Path, metavar="FILE", help="classes to add, one name a line")
    parser.add_argument("--boxes", type=Path, metavar="COCO_YOLO_OR_VOC", help="real boxes, or an edited export")
    parser.add_argument("--undo", action="store_true", help="bring back the model from before the last update")
    parser.add_argument("--json", action="store_true", help="print the progress and the changes as JSON lines")


def run(args: argparse.Namespace) -> None:
    from capdet_d2.engine.updating import Additions, undo_and_report, update_and_report

    if args.undo:
        undo_and_report(args.run)
    else:
        added = Additions(args.images, args.captions, args.classes, args.boxes, read_options(args))
        update_and_report(args.run, added, as_json=args.json)

"""The flags that name a run and what to look for, shared by the commands that use a trained detector."""

import argparse
import gc
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from capdet_d2.inference.detector import Detector


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def add_run_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the --output of a training")


def add_moved_photos_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--images", type=Path, metavar="DIR", help="where the training photos are, if they were moved")


def add_detection_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--classes", type=Path, metavar="FILE", help="the words to find (default: the run's classes)")
    parser.add_argument(
        "--tiles", type=positive, default=1, metavar="N", help="also look at N tiles along the photo, for small objects"
    )


def wanted_classes(args: argparse.Namespace) -> list[str] | None:
    """The names in --classes."""
    from capdet_d2.readers import read_classes

    if not args.classes:
        return None
    return [entry.name for entry in read_classes(args.classes, getattr(args, "encoding", None))]


def load_detector(args: argparse.Namespace) -> tuple["Detector", list[str] | None]:
    """The run's detector, and the names in --classes."""
    classes = wanted_classes(args)
    # The imports make countless objects that live to the end, and the collector would scan them over and over.
    gc.disable()
    try:
        from capdet_d2.inference.detector import Detector

        return Detector.load(args.run), classes
    finally:
        gc.freeze()
        gc.enable()

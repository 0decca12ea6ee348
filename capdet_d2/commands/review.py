"""Correct a run's most doubtful boxes in a local page, and update its model from there."""

import argparse

from capdet_d2.commands.detection import add_moved_photos_argument, add_run_argument


def port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"must be from 0 to 65535, not {text}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--port", type=port, metavar="N", help="default: 8765 if it is free. 0 takes any free port")
    add_moved_photos_argument(parser)


def run(args: argparse.Namespace) -> None:
    from capdet_d2.review.server import serve
    from capdet_d2.storage.run_folder import RunFolder

    serve(RunFolder(args.run), args.images, args.port)

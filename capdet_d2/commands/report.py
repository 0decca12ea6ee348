"""Write a run's report.html: what it has learned, and which classes to trust."""

import argparse

from capdet_d2.commands.detection import add_moved_photos_argument, add_run_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    add_moved_photos_argument(parser)


def run(args: argparse.Namespace) -> None:
    from capdet_d2.report import write_report
    from capdet_d2.storage.run_folder import RunFolder

    print(f"The report is in {write_report(RunFolder(args.run), images=args.images)}.")

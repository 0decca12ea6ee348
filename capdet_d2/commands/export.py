"""Write a run's pseudo boxes as a COCO or YOLO dataset, or its detector as ONNX."""

import argparse
from pathlib import Path

from capdet_d2.commands.detection import add_moved_photos_argument, add_run_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--format", choices=["coco", "yolo", "onnx"], required=True)
    parser.add_argument(
        "--output", type=Path, required=True, metavar="PATH", help="a folder; or a .onnx file, or .json without photos"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier export; files that you edited are kept"
    )
    add_moved_photos_argument(parser)


def run(args: argparse.Namespace) -> None:
    from capdet_d2.messages import counted, describe_skipped
    from capdet_d2.storage.run_folder import RunFolder

    folder = RunFolder(args.run)
    if args.format == "onnx":
        from capdet_d2.export.onnx_model import export_onnx

        print(f"The detector is in {export_onnx(folder, args.output, overwrite=args.overwrite)}.")
    else:
        from capdet_d2.export.datasets import export_dataset

        done = export_dataset(folder, args.format, args.output, images=args.images, overwrite=args.overwrite)
        print(
            *describe_skipped(done.skipped),
            f"The boxes of {counted(done.photos, 'photo')} are in {done.path}.",
            sep="\n",
        )

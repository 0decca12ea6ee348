"""Write a run's pseudo boxes as a dataset, its detector as ONNX, or a folder for sharing it."""

import argparse
import re
from pathlib import Path

from capdet_d2.commands.detection import add_moved_photos_argument, add_run_argument, positive, wanted_classes
from capdet_d2.errors import CapdetError

SIDES = (32, 8192)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--format", choices=["coco", "yolo", "onnx", "hub"], required=True)
    parser.add_argument(
        "--output", type=Path, required=True, metavar="PATH", help="a folder; or a .onnx file, or .json without photos"
    )
    parser.add_argument("--masks", action="store_true", help="yolo: outlines in place of boxes; onnx: also masks")
    parser.add_argument(
        "--threshold", type=float, metavar="T", help="coco, yolo: lowest score to keep (default: each class's own)"
    )
    parser.add_argument("--photos", type=positive, metavar="N", help="coco, yolo: the N photos that would teach most")
    parser.add_argument("--classes", type=Path, metavar="FILE", help="coco, yolo: only these classes, one a line")
    parser.add_argument("--size", type=_size, metavar="WxH", help="onnx: fix every shape, for photos of this size")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier export; files that you edited are kept"
    )
    add_moved_photos_argument(parser)


def run(args: argparse.Namespace) -> None:
    from capdet_d2.messages import counted, describe_skipped
    from capdet_d2.storage.run_folder import RunFolder

    if args.size and args.format != "onnx":
        raise CapdetError("--size is only for --format onnx.")
    if args.threshold is not None and args.format not in ("coco", "yolo"):
        raise CapdetError("--threshold is only for --format coco or yolo. A model keeps each class's own.")
    if (args.photos or args.classes) and args.format not in ("coco", "yolo"):
        raise CapdetError("--photos and --classes are only for --format coco or yolo.")
    folder = RunFolder(args.run)
    if args.format == "onnx":
        from capdet_d2.export.onnx_model import export_onnx

        path = export_onnx(folder, args.output, masks=args.masks, size=args.size, overwrite=args.overwrite)
        print(f"The detector is in {path}.")
    elif args.format == "hub":
        from capdet_d2.export.hub_folder import CARD, export_hub_folder

        path = export_hub_folder(folder, args.output, overwrite=args.overwrite)
        print(f"The model is in {path}. Add its licence to {path / CARD} before you share it.")
    else:
        from capdet_d2.export.pseudo_boxes import export_dataset

        options = {name: getattr(args, name) for name in ("images", "threshold", "masks", "overwrite")}
        done = export_dataset(
            folder, args.format, args.output, classes=wanted_classes(args), most=args.photos, **options
        )
        print(
            *describe_skipped(done.skipped),
            f"The boxes of {counted(done.photos, 'photo')} are in {done.path}.",
            sep="\n",
        )


def _size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"([0-9]+)x([0-9]+)", text.lower())
    if not sides or not all(SIDES[0] <= int(side) <= SIDES[1] for side in sides.groups()):
        raise argparse.ArgumentTypeError(f"must be like 640x480, with sides from {SIDES[0]} to {SIDES[1]}, not {text}")
    return int(sides[1]), int(sides[2])

"""Find objects in photos or videos with a trained detector."""

import argparse
from pathlib import Path

from capdet_d2.commands.detection import add_detection_arguments, add_run_argument, load_detector, positive
from capdet_d2.errors import CapdetError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("inputs", type=Path, nargs="+", metavar="PHOTO_OR_DIR", help="photos, folders or videos")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="folder for the results")
    add_detection_arguments(parser)
    parser.add_argument(
        "--threshold", type=float, metavar="T", help="lowest score to keep; 0 keeps all (default: each class's own)"
    )
    parser.add_argument("--no-pictures", action="store_true", help="write only predictions.json and counts.csv")
    parser.add_argument("--maps", default="", metavar="WORD,...", help="also draw these words' maps and ranked boxes")
    parser.add_argument("--frame-step", type=positive, default=1, metavar="N", help="read every Nth frame of a video")


def run(args: argparse.Namespace) -> None:
    from capdet_d2.messages import counted, describe_skipped, examples
    from capdet_d2.outputs.prediction import Request, write_predictions
    from capdet_d2.outputs.sources import find_sources

    sources = find_sources(args.inputs)
    detector, classes = load_detector(args)
    maps = [word.strip() for word in args.maps.split(",") if word.strip()]
    request = Request(classes, args.threshold, args.tiles, not args.no_pictures, maps, args.frame_step)
    outcome = write_predictions(detector, sources, args.output, request)

    seen = [counted(count, noun) for count, noun in ((outcome.photos, "photo"), (outcome.frames, "frame")) if count]
    commonest = examples([f"{name} {count:,}" for name, count in outcome.boxes.most_common()], 10)
    advice = f": {commonest}" if commonest else ". A lower --threshold shows less certain ones."
    print(f"Found {counted(outcome.boxes.total(), 'object')} in {' and '.join(seen)}{advice}")
    print(*describe_skipped(outcome.skipped), f"The results are in {args.output}.", sep="\n")
    if outcome.cut:
        raise CapdetError("\n".join([*outcome.cut, "The results lack the rest. Copy or download the file again."]))

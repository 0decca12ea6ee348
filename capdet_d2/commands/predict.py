"""Find objects in photos, videos or streams with a trained detector."""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from capdet_d2 import has_detectron2
from capdet_d2.commands.detection import add_detection_arguments, load_detector, positive, wanted_classes
from capdet_d2.errors import CapdetError
from capdet_d2.messages import counted, describe_skipped, examples

if TYPE_CHECKING:
    from capdet_d2.inference.predictor import Predictor
    from capdet_d2.outputs.prediction import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN_OR_ONNX", help="the --output of a training, or a .onnx file")
    parser.add_argument(
        "inputs", nargs="+", metavar="SOURCE", help="photos, folders, patterns, videos, a camera's number or a stream"
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="folder for the results")
    add_detection_arguments(parser)
    parser.add_argument(
        "--threshold",
        type=_threshold,
        action="append",
        default=[],
        metavar="[CLASS=]T",
        help="lowest score to keep, for all or for one class; 0 keeps all (default: each class's own)",
    )
    parser.add_argument("--format", choices=["coco", "yolo"], help="also write a labelled dataset to DIR/dataset")
    parser.add_argument("--masks", action="store_true", help="also give each object's outline")
    parser.add_argument("--crops", action="store_true", help="also save each object as a picture")
    parser.add_argument("--track", action="store_true", help="follow objects through a video, and count each once")
    parser.add_argument("--no-pictures", action="store_true", help="draw no pictures and no video")
    parser.add_argument("--maps", default="", metavar="WORD,...", help="also draw these words' maps and ranked boxes")
    parser.add_argument("--frame-step", type=positive, default=1, metavar="N", help="read every Nth frame of a video")
    parser.add_argument(
        "--processes",
        type=positive,
        default=1,
        metavar="N",
        help="share the photos among N processes, and so among the GPUs",
    )


def run(args: argparse.Namespace) -> None:
    from capdet_d2.outputs.prediction import Request, write_predictions
    from capdet_d2.outputs.sources import find_sources
    from capdet_d2.outputs.workers import Workers

    sources = find_sources(args.inputs)
    detector, classes = _load(args)
    by_class = dict(args.threshold)
    for_all = dict.fromkeys(classes or detector.classes, by_class.pop("")) if "" in by_class else {}
    request = Request(
        classes=classes,
        threshold=for_all | by_class,
        tiles=args.tiles,
        pictures=not args.no_pictures,
        maps=[word.strip() for word in args.maps.split(",") if word.strip()],
        frame_step=args.frame_step,
        masks=args.masks,
        crops=args.crops,
        track=args.track,
        dataset=args.format,
    )
    workers = Workers(args.processes, partial(_load_again, args.run)) if args.processes > 1 else None
    outcome = write_predictions(detector, sources, args.output, request, workers)
    print(_describe(outcome, args.track), *describe_skipped(outcome.skipped), sep="\n")
    print(f"The results are in {args.output}.")
    if outcome.cut:
        raise CapdetError("\n".join([*outcome.cut, "The results lack the rest. Copy or download the file again."]))


def _threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number, or CLASS=NUMBER, not {text}") from None


def _load(args: argparse.Namespace) -> tuple["Predictor", list[str] | None]:
    """A packed folder holds both a run and its ONNX file."""
    from capdet_d2.inference.onnx_detector import ONNX_FILE, OnnxDetector

    is_run = has_detectron2() and (args.run / "run.json").exists()
    if not is_run and (args.run.suffix.lower() == ".onnx" or (args.run / ONNX_FILE).is_file()):
        return OnnxDetector(args.run), wanted_classes(args)
    return load_detector(args)


def _load_again(run: Path) -> "Predictor":
    return _load(argparse.Namespace(run=run, classes=None))[0]


def _describe(outcome: "Outcome", is_tracked: bool) -> str:
    """Without tracking, an object has a box in each of its frames, so those are no count of objects."""
    seen = [counted(count, noun) for count, noun in ((outcome.photos, "photo"), (outcome.frames, "frame")) if count]
    found: Counter[str] = outcome.tracks if is_tracked else outcome.boxes
    repeats = outcome.frames and not is_tracked
    head = f"Found {counted(found.total(), 'detection' if repeats else 'object')} in {' and '.join(seen)}"
    if not found:
        return f"{head}. A lower --threshold shows less certain ones."
    commonest = examples([f"{name} {count:,}" for name, count in found.most_common()], 10)
    return f"{head}: {commonest}" + (
        "\nAn object is detected in each frame. --track counts it once." if repeats else ""
    )

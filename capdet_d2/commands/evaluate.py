"""Score a trained detector against real boxes."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from capdet_d2.commands.detection import add_detection_arguments, add_run_argument, load_detector
from capdet_d2.commands.inputs import add_split_and_encoding

if TYPE_CHECKING:
    from capdet_d2.evaluation.scoring import Evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--images", type=Path, required=True, metavar="DIR", help="folder of photos")
    parser.add_argument("--instances", type=Path, required=True, metavar="BOXES", help="COCO, YOLO or VOC")
    add_split_and_encoding(parser, "val")
    parser.add_argument("--include-trained", action="store_true", help="also score photos that the run trained on")
    parser.add_argument("--class-map", type=Path, metavar="FILE", help="lines of 'our name: the dataset's name'")
    add_detection_arguments(parser)
    parser.add_argument("--results", type=Path, metavar="FILE", help="a new file for the detections as COCO results")
    parser.add_argument("--json", action="store_true", help="print only the scores, as JSON")


def run(args: argparse.Namespace) -> None:
    from capdet_d2.errors import CapdetError
    from capdet_d2.evaluation.class_map import read_class_map
    from capdet_d2.evaluation.scoring import evaluate, save_evaluation
    from capdet_d2.progress import say
    from capdet_d2.report import write_report
    from capdet_d2.storage.files import write_json
    from capdet_d2.storage.ownership import Manifest
    from capdet_d2.storage.run_folder import RunFolder

    if args.results and args.results.exists():
        raise CapdetError(f"{args.results} exists. Give a new file as --results.")
    class_map = read_class_map(args.class_map, args.encoding) if args.class_map else []
    detector, classes = load_detector(args)
    folder = RunFolder(args.run)
    training_photos = None if args.include_trained else folder.pseudo_boxes_file
    if training_photos and not training_photos.is_file():
        say(f"Without {training_photos}, any photos that the run trained on cannot be told and are scored too.")
        training_photos = None
    evaluation, detections = evaluate(
        detector,
        args.images,
        args.instances,
        classes=classes,
        class_map=class_map,
        tiles=args.tiles,
        split=args.split,
        encoding=args.encoding,
        training_photos=training_photos,
        run=args.run,
    )
    print(json.dumps(evaluation.as_json()) if args.json else describe(evaluation), flush=True)
    if args.results:
        write_json(args.results, detections, Manifest(args.results.parent))
    results = args.results or args.run / "inference" / "coco_results.json"
    try:
        save_evaluation(folder, evaluation)
        if not args.results:
            write_json(results, detections)
        say(f"The detections are in {results}, and the curves in {write_report(folder, detector=detector)}.")
    except (OSError, CapdetError) as error:  # A run that is read-only, or has only what prediction needs.
        say(f"The scores are not in the run's report: {error}")


def describe(evaluation: "Evaluation") -> str:
    from capdet_d2.messages import counted, describe_skipped, examples
    from capdet_d2.readers import Skipped

    scores = evaluation.scores
    lines = [" AP50  precision  recall  count error   boxes  class"]
    for name, ap50 in sorted(scores.ap50_by_class.items(), key=lambda item: -item[1]):
        ours = [own for own, theirs in evaluation.matched.items() if theirs == name]
        note = "" if ours == [name] else f" (ours: {examples(ours, len(ours)) or 'none'})"
        precision, recall, _, error = map(_figure, evaluation.shown_by_class[name].values())
        figures = f"{ap50:5.1f}  {precision:>9}  {recall:>6}  {error:>11} {evaluation.boxes[name]:7,}"
        lines.append(f"{figures}  {examples([name])}{note}")
    lines += ["", *describe_skipped(Skipped(*item) for item in evaluation.skipped)]
    for side, names in (("detector", evaluation.only_in_detector), ("dataset", evaluation.only_in_dataset)):
        if names:
            lines.append(f"Unmatched, only in the {side}: {examples(names, len(names))}")
    if evaluation.only_in_dataset:
        lines.append(f"They count as 0; pair any with --class-map. The others have AP50 {evaluation.ap50_matched:.1f}.")
    precision, recall, f1, error = map(_figure, evaluation.shown.values())
    lines.append(f"At the thresholds: precision {precision}, recall {recall}, F1 {f1}, count error {error} a photo.")
    totals = f"AP {scores.ap:.1f}, AP50 {scores.ap50:.1f}, AP75 {scores.ap75:.1f}"
    return "\n".join([*lines, f"{totals} on {counted(evaluation.photos, 'photo')}."])


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"

"""Draw captioned scenes, train on them, and show what the detector finds in new ones."""

import argparse
import shlex
from pathlib import Path

from capdet_d2.commands.settings import add_config_arguments

TRAINING_SCENES, NEW_SCENES, SHOWN = 150, 36, 9
# The default pipeline, on a shorter schedule.
SETTINGS = ["SOLVER.MAX_ITER", "250", "CAPDET.VIEWS.PER_PHOTO", "1", "CAPDET.VIEWS.FEWEST", "0"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    parser.add_argument("--overwrite", action="store_true", help="replace a demo that had other settings")
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from PIL import Image

    from capdet_d2.commands.evaluate import describe
    from capdet_d2.config_files import load_config
    from capdet_d2.engine.training import train
    from capdet_d2.evaluation.scoring import evaluate, save_evaluation
    from capdet_d2.inference.detector import Detector
    from capdet_d2.outputs.drawing import sheet
    from capdet_d2.outputs.places import discard
    from capdet_d2.outputs.prediction import PICTURES, Request, write_predictions
    from capdet_d2.outputs.sources import find_sources
    from capdet_d2.outputs.tables import COUNTS, PREDICTIONS
    from capdet_d2.progress import say
    from capdet_d2.report import write_report
    from capdet_d2.scenes import write_scenes
    from capdet_d2.storage.files import atomic_path
    from capdet_d2.storage.ownership import Manifest

    cfg = load_config(args.config_file, [*SETTINGS, *args.opts])
    scenes, predictions = args.output / "scenes", args.output / "predictions"
    seen, new = scenes / "train", scenes / "new"
    overview = predictions / PICTURES / "overview.jpg"
    drawn, predicted = Manifest(scenes), Manifest(predictions)
    predicted.check([overview, predictions / PREDICTIONS, predictions / COUNTS], allow_edited=True)
    # Any other file among the scenes would be trained on or scored.
    drawn.check([path for part in (seen, new) for path in part.rglob("[!.]*") if path.is_file()], allow_edited=True)
    for manifest in (drawn, predicted):
        if args.overwrite:
            discard(manifest, manifest.edited(manifest.files()))
        manifest.check(manifest.files())
    say(f"Drawing {TRAINING_SCENES} captioned scenes in {seen}. Training sees their captions, and no box.")
    write_scenes(seen, TRAINING_SCENES, seed=0, manifest=drawn, rows=True)
    write_scenes(new, NEW_SCENES, seed=1, manifest=drawn, rows=True)

    files = {"images": seen / "images", "captions": seen / "captions.json", "classes": seen / "classes.txt"}
    cfg.CAPDET.DATASETS = [{"name": "demo", **{key: str(path.absolute()) for key, path in files.items()}}]
    cfg.DATASETS.TRAIN, cfg.OUTPUT_DIR = ("demo",), str(args.output / "run")
    folder = train(cfg, overwrite=args.overwrite)

    detector = Detector.load(folder.path, ["MODEL.DEVICE", cfg.MODEL.DEVICE])
    evaluation, _ = evaluate(detector, new / "images", new / "instances.json")
    save_evaluation(folder, evaluation)
    shown = find_sources([new / "images"])[:SHOWN]
    write_predictions(detector, shown, predictions, Request())
    with atomic_path(overview, Manifest(predictions)) as partial:
        sheet([Image.open(predictions / PICTURES / source.name) for source in shown], 3).save(partial, quality=90)
    report = write_report(folder, detector=detector)

    print(f"On {NEW_SCENES} new scenes, from their pixels alone:\n\n{describe(evaluation)}\n")
    print(f"Detections: {overview}\nReport:     {report}")
    print("The same on your own photos, with their captions in place of these:")
    print(f"  capdet train {shlex.join(f'--{key}={path}' for key, path in files.items())} --output my-run")

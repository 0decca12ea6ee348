#!/usr/bin/env python3
"""Measure accuracy, time and memory beside the yardsticks, in one run. Run it on an idle Linux machine."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch
from bench import candidates, commands, yardsticks
from bench.report import show
from bench.timing import capdet
from bench.truth import Truth

from capdet_d2.cli import faults_explained
from capdet_d2.config_files import load_config
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.progress import say
from capdet_d2.readers import read_classes, read_json
from capdet_d2.storage.run_folder import RunFolder

PEER_PHOTOS = 12


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a folder a dataset; docs/results.md has the layout")
    parser.add_argument("--datasets", nargs="+", default=["voc", "coco"], metavar="NAME", help="folders in --data")
    parser.add_argument("--config-file", default="default", metavar="YAML", help="a file or a shipped config")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder in which to leave the runs")
    parser.add_argument("--training-only", action="store_true", help="leave out the timings of the other commands")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser.parse_args()


def measure(dataset: Path, config: str, work: Path, stock_seconds: float, every_command: bool) -> dict[str, Any]:
    train, val = Truth.of(dataset, "train"), Truth.of(dataset, "val")
    run, cache = RunFolder(work / "run"), work / "cache"
    inputs = ["--images", train.images, "--captions", dataset / "captions_train.json"]
    training = ["train", *inputs, "--classes", dataset / "classes.txt", "--output", run.path, "--config-file", config]
    say(f"{dataset.name}: training with an empty cache")
    cold, rerun = capdet(*training, cache=cache), capdet(*training, cache=cache)
    say(f"{dataset.name}: predicting")
    names = [entry.name for entry in read_classes(dataset / "classes.txt")]
    owl_seconds = yardsticks.owl_vit_seconds(val.paths[:PEER_PHOTOS], names)
    instances = dataset / "instances_val.json"
    evaluating = capdet("evaluate", run.path, "--images", val.images, "--instances", instances, cache=cache)
    scores = read_json(run.path / "evaluation.json")["scores"]
    figures = {
        "accuracy": {name: scores[name] for name in ("ap50", "ap", "ap75", "ap50_common")},
        "pseudo_boxes": train.score_training(run),
        "training": cold._asdict()
        | {"stock_epochs": cold.seconds / (stock_seconds * len(train.paths)), "rerun_seconds": rerun.seconds}
        | {"stages": run.info().seconds},
        "prediction": commands.prediction(run, val, work, owl_seconds),
        "evaluate": evaluating._asdict(),
    }
    if every_command:
        say(f"{dataset.name}: timing the other commands")
        figures["commands"] = commands.others(run, dataset, work, cache, config)
        figures["candidates"] = candidates.measure(run, val)
    return figures


def benchmark(args: argparse.Namespace, work: Path) -> dict[str, Any]:
    for name in args.datasets:  # A missing file should not wait for the trainings before it.
        Truth.of(args.data / name, "val")
    encoder = build_encoder(load_config(args.config_file))
    figures: dict[str, Any] = {
        "machine": {"threads": torch.get_num_threads(), "device": yardsticks.DEVICE},
        "encoder": {"name": encoder.source.name, "channels": sum(encoder.widths), "precision": str(encoder.dtype)},
        "stock_seconds_a_photo": yardsticks.stock_training_seconds(),
    }
    for name in args.datasets:
        arguments = args.config_file, work / name, figures["stock_seconds_a_photo"], not args.training_only
        figures[name] = measure(args.data / name, *arguments)
    return figures


if __name__ == "__main__":
    with faults_explained(), tempfile.TemporaryDirectory() as scratch:
        arguments = parse_arguments()
        if arguments.keep:
            arguments.keep.mkdir(parents=True)
        show(benchmark(arguments, arguments.keep or Path(scratch)), arguments.json)

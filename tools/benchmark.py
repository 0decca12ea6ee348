#!/usr/bin/env python3
"""Measure accuracy, time and memory beside the yardsticks, in one run. Run it on an idle Linux machine."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch

from capdet_d2.cli import faults_explained
from capdet_d2.config_files import load_config
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.evaluation.scoring import saved_evaluation
from capdet_d2.progress import say
from capdet_d2.storage.run_folder import RunFolder

from bench import candidates, commands, yardsticks
from bench.timing import capdet
from harness.datasets import Dataset
from harness.layout import show
from harness.scoring import headline, training_quality


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a folder a dataset; docs/results.md has the layout")
    parser.add_argument("--datasets", nargs="+", default=["voc", "coco"], metavar="NAME", help="folders in --data")
    parser.add_argument("--config-file", default="default", metavar="YAML", help="a file or a shipped config")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY VALUE", help="changes to the config")
    parser.add_argument("--human-boxes", action="store_true", help="train on every box, and not on the captions")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder in which to leave the runs")
    parser.add_argument("--training-only", action="store_true", help="leave out the timings of the other commands")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser.parse_args()


def measure(dataset: Dataset, args: argparse.Namespace, work: Path, stock_seconds: float) -> dict[str, Any]:
    train, val = dataset.truth("train"), dataset.truth()
    run, cache, settings = RunFolder(work / "run"), work / "cache", ["--config-file", args.config_file, *args.set]
    teacher = ["--boxes", dataset.boxes_file()] if args.human_boxes else ["--captions", dataset.captions_file()]
    training = ["train", "--images", train.images, *teacher, "--classes", dataset.classes_file, "--output", run.path]
    say(f"{dataset.name}: training with an empty cache")
    cold, rerun = (capdet(*training, *settings, cache=cache) for _ in range(2))
    say(f"{dataset.name}: predicting")
    owl_seconds = yardsticks.owl_vit_seconds(val.paths, dataset.class_names, build_encoder(run.config()).dtype)
    truth = ["--images", val.images, "--instances", dataset.boxes_file("val")]
    evaluating, evaluation = capdet("evaluate", run.path, *truth, cache=cache), saved_evaluation(run)
    figures = {
        "accuracy": evaluation and headline(evaluation),
        "training": cold._asdict()
        | {"stock_epochs": cold.seconds / (stock_seconds * len(train.paths)), "rerun_seconds": rerun.seconds}
        | {"stages": run.info().seconds},
        "prediction": commands.prediction(run, val, work, owl_seconds),
        "evaluate": evaluating._asdict(),
    }
    if not args.human_boxes:
        figures["pseudo_boxes"] = training_quality(run, train)
    if not (args.training_only or args.human_boxes):
        say(f"{dataset.name}: timing the other commands")
        figures["commands"] = commands.others(run, dataset, work, cache, settings)
        figures["candidates"] = candidates.measure(run, val)
    return figures


def benchmark(args: argparse.Namespace, work: Path) -> dict[str, Any]:
    datasets = [Dataset.at(args.data / name) for name in args.datasets]
    encoder, stock_seconds = build_encoder(load_config(args.config_file, args.set)), yardsticks.stock_training_seconds()
    return {
        "machine": {"threads": torch.get_num_threads(), "device": yardsticks.DEVICE},
        "encoder": {"name": encoder.source.name, "channels": sum(encoder.widths), "precision": str(encoder.dtype)},
        "stock_seconds_a_photo": stock_seconds,
    } | {dataset.name: measure(dataset, args, work / dataset.name, stock_seconds) for dataset in datasets}


if __name__ == "__main__":
    with faults_explained(), tempfile.TemporaryDirectory() as scratch:
        arguments = parse_arguments()
        if arguments.keep:
            arguments.keep.mkdir(parents=True)
        show(benchmark(arguments, arguments.keep or Path(scratch)), arguments.json)

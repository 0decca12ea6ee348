#!/usr/bin/env python3
"""Reproduce the figures and tables of Ye et al. The same command resumes its trainings."""

import argparse
from pathlib import Path

from capdet_d2.cli import faults_explained
from capdet_d2.commands.detection import positive
from capdet_d2.storage.files import write_text

from harness.datasets import Dataset
from paper.experiment import Experiment
from paper.sections import SECTIONS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="folder that holds coco/ and voc/")
    add("--output", type=Path, default=Path("output/paper"), help="folder for results.md and the runs")
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the parts of results.md")
    add("--photos", type=positive, help="training photos of each dataset, if not all")
    add("--figure-photos", type=positive, default=200, help="validation photos for Fig. 6 and 10")
    add("--steps", type=positive, help="of each detector, if not as paper.yaml has it")
    add("--edge-side", type=positive, default=256, help="EdgeBoxes sees photos at this size at most")
    add("overrides", nargs="*", metavar="KEY VALUE", help="changes to paper.yaml")
    return parser.parse_args()


def reproduce(args: argparse.Namespace) -> str:
    datasets = {name: Dataset.at(args.data / name) for name in ("coco", "voc")}
    overrides = [*(["SOLVER.MAX_ITER", str(args.steps)] if args.steps else []), *args.overrides]
    experiment = Experiment(datasets, args.output, args.photos, args.figure_photos, args.edge_side, overrides)
    paragraphs = [
        "# Ye et al., reproduced",
        f"Each model trains on {f'up to {args.photos:,}' if args.photos else 'all'} photos. "
        f"Pseudo boxes are measured on up to {args.figure_photos:,} validation photos at IoU 0.5, and "
        f"detectors on all of them. EdgeBoxes sees photos at up to {args.edge_side} pixels. "
        f"Changes to paper.yaml: {' '.join(overrides) or 'none'}.",
    ]
    for name in args.sections:
        paragraphs += SECTIONS[name](experiment)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    with faults_explained():
        arguments = parse_arguments()
        report = reproduce(arguments)
        write_text(arguments.output / "results.md", report)
        print(report)

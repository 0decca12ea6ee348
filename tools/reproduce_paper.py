#!/usr/bin/env python3
"""Reproduce the figures and tables of Ye et al. on a shortened schedule. The same command resumes."""

import argparse
from pathlib import Path

from paper import sections
from paper.experiment import Experiment

from capdet_d2.cli import faults_explained
from capdet_d2.errors import CapdetError
from capdet_d2.storage.files import write_text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="folder that holds coco/ and voc/")
    parser.add_argument("--output", type=Path, default=Path("output/paper"), help="folder for results.md and the runs")
    parser.add_argument("--photos", type=int, default=1000, help="training photos of each dataset")
    parser.add_argument("--figure-photos", type=int, default=200, help="validation photos for Fig. 6 and 10")
    parser.add_argument("--steps", type=int, default=600, help="of each detector")
    parser.add_argument("--edge-side", type=int, default=256, help="EdgeBoxes sees photos at this size at most")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="changes to paper.yaml")
    return parser.parse_args()


def reproduce(experiment: Experiment) -> str:
    if min(experiment.photos, experiment.figure_photos, experiment.steps, experiment.edge_side) < 1:
        raise CapdetError("--photos, --figure-photos, --steps and --edge-side must each be at least 1.")
    for dataset in ("coco", "voc"):  # A missing file should not wait for the trainings before it.
        experiment.truth(dataset)
    paragraphs = [
        "# Ye et al., reproduced",
        f"Each model trains on up to {experiment.photos:,} photos, and each detector for {experiment.steps:,} steps. "
        f"Pseudo boxes are measured on up to {experiment.figure_photos:,} validation photos at IoU 0.5, and "
        f"detectors on all of them. EdgeBoxes sees photos at up to {experiment.edge_side} pixels. "
        f"Changes to paper.yaml: {' '.join(experiment.overrides) or 'none'}.",
    ]
    for section in (sections.box_figures, sections.words, sections.detectors, sections.future_work):
        paragraphs += section(experiment)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    with faults_explained():
        arguments = parse_arguments()
        report = reproduce(Experiment(**vars(arguments)))
        write_text(arguments.output / "results.md", report)
        print(report)

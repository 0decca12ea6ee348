#!/usr/bin/env python3
"""Train and score the variants in docs/results.md, on each dataset and as their mean. The same command resumes."""

import argparse
from pathlib import Path

from capdet_d2.cli import faults_explained
from capdet_d2.errors import CapdetError

from harness.datasets import Dataset
from harness.layout import show
from harness.study import Study
from harness.summary import over_datasets
from harness.variants import VARIANTS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--dataset", nargs="+", required=True, metavar="DIR", help="folders laid out as docs/results.md says")
    add("--variants", nargs="+", choices=VARIANTS, default=["plain"], metavar="NAME", help=", ".join(VARIANTS))
    add("--foreign", nargs="+", metavar="DIR", help="the datasets for foreign-photos, if not the others of --dataset")
    add("--output", type=Path, default=Path("output/accuracy"), help="folder for the runs")
    add("--config-file", default="default", metavar="YAML", help="a file or a shipped config")
    add("--set", nargs="+", default=[], metavar="KEY VALUE", help="changes to the config")
    add("--json", action="store_true", help="print each result as a line of JSON")
    return parser.parse_args()


def measure(args: argparse.Namespace) -> None:
    datasets, foreign = ([Dataset.at(path) for path in paths] for paths in (args.dataset, args.foreign or args.dataset))
    studies = [
        Study(dataset, args.output, args.config_file, args.set, [other for other in foreign if other != dataset])
        for dataset in datasets
    ]
    if "foreign-photos" in args.variants and not all(study.foreign for study in studies):
        raise CapdetError("foreign-photos needs photos of other things. Give another --dataset, or --foreign.")
    for variant in args.variants:
        results = []
        for study in studies:
            results.append(VARIANTS[variant](study))
            show({f"{study.dataset.name} {variant}": results[-1]}, args.json)
        if len(results) > 1:
            show({f"mean {variant}": over_datasets(results)}, args.json)


if __name__ == "__main__":
    with faults_explained():
        measure(parse_arguments())

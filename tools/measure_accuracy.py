#!/usr/bin/env python3
"""Train and score the variants in docs/results.md. The same command resumes."""

import argparse
from pathlib import Path

from bench.report import show
from bench.variants import VARIANTS, Study

from capdet_d2.cli import faults_explained


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset", type=Path, required=True, help="a folder laid out as docs/results.md says")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS), metavar="NAME")
    parser.add_argument("--output", type=Path, default=Path("output/accuracy"), help="folder for the runs")
    parser.add_argument("--config-file", default="default", metavar="YAML", help="a file or a shipped config")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY VALUE", help="changes to the config")
    return parser.parse_args()


if __name__ == "__main__":
    with faults_explained():
        args = parse_arguments()
        for name in args.variants:
            label = f"{args.dataset.name}-{Path(args.config_file).stem}-{name}"
            study = Study(args.dataset.absolute(), args.output.absolute() / label, args.config_file, args.set)
            show({label: VARIANTS[name](study)}, as_json=False)

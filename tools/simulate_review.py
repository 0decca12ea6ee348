#!/usr/bin/env python3
"""Measure AP50 against a simulated reviewer's actions, in the page's order and in a random one.

Accepting, rejecting, moving, renaming or drawing one box is one action, and so is marking a photo complete. The runs
are copied and stay as they are. The same command resumes, at the first dataset and order that it has not finished.
"""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib.figure import Figure

from capdet_d2 import cli
from capdet_d2.errors import CapdetError
from capdet_d2.readers import read_json
from capdet_d2.review.session import Session
from capdet_d2.storage.files import digest, file_digest, write_json
from capdet_d2.storage.run_folder import RunFolder

from harness.datasets import Dataset
from harness.layout import show
from harness.reviewer import Reviewer
from harness.scoring import evaluate_run, headline

ORDERS = {"page": "the page's order", "random": "a random order"}
Curve = list[dict[str, Any]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--dataset", nargs="+", required=True, metavar="DIR", help="folders laid out as docs/results.md says")
    add("--run", nargs="+", type=Path, required=True, help="for each dataset, a run trained on its captions")
    add("--actions", nargs="+", type=int, default=[0, 50, 100, 150], metavar="N", help="when to update and evaluate")
    add("--orders", nargs="+", choices=ORDERS, default=list(ORDERS))
    add("--fits", type=float, default=0.6, metavar="IOU", help="from which the reviewer leaves a box as it is")
    add("--seed", type=int, default=0, help="of the random order")
    add("--output", type=Path, default=Path("output/review"), help="folder for the reviewed runs and review.png")
    add("--json", action="store_true", help="print each result as a line of JSON")
    return parser.parse_args()


def simulate(dataset: Dataset, run: RunFolder, order: str, args: argparse.Namespace) -> Curve:
    session = Session(run, dataset.images())
    reviewer = Reviewer(session, dataset.truth("train"), args.fits, args.seed if order == "random" else None)
    curve = []
    for actions in sorted(set(args.actions)):
        before = reviewer.actions.total()
        reviewer.work_until(actions)
        start = time.perf_counter()
        if reviewer.actions.total() > before:
            with redirect_stdout(sys.stderr):
                cli.main(["update", str(run.path)])
        point = {"actions": reviewer.actions.total(), "update_seconds": time.perf_counter() - start}
        told, evaluation = session.corrections().values(), evaluate_run(run, dataset.truth())[0]
        point |= {"photos": sum(own.complete for own in told), "boxes": sum(len(own.boxes) for own in told)}
        curve.append(point | headline(evaluation) | {"by_kind": dict(reviewer.actions)})
    return curve


def curve_of(dataset: Dataset, source: Path, order: str, args: argparse.Namespace) -> Curve:
    """From the output folder if it is there. A copy of the run gets its name there only when it is finished."""
    RunFolder(source).finished_info()
    key = digest(file_digest(RunFolder(source).model_file), sorted(args.actions), args.fits, args.seed)
    folder = args.output / f"{dataset.name}-{order}-{key[:8]}"
    if not folder.exists():
        args.output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=args.output) as scratch:
            draft = Path(scratch, "draft")
            run = shutil.copytree(source, draft / "run", ignore=shutil.ignore_patterns("corrections.json"))
            write_json(draft / "curve.json", simulate(dataset, RunFolder(run), order, args))
            draft.rename(folder)
    return read_json(folder / "curve.json")


def mean_curve(curves: list[Curve]) -> Curve:
    keys = ("actions", "ap50")
    return [{key: mean(point[key] for point in points) for key in keys} for points in zip(*curves, strict=True)]


def plot(results: dict[str, dict[str, Curve]], path: Path) -> None:
    columns = min(len(results), 4)
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(max(2.8 * columns, 5), 0.4 + 2.5 * rows), layout="constrained")
    for number, (title, curves) in enumerate(results.items(), 1):
        axis = figure.add_subplot(rows, columns, number, title=title, xlabel="actions", ylabel="AP50")
        for order, curve in curves.items():
            actions, ap50 = ([point[key] for point in curve] for key in ("actions", "ap50"))
            axis.plot(actions, ap50, "o-" if order == "page" else "o--", markersize=4, label=ORDERS[order])
        axis.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(ORDERS))
    figure.savefig(path, dpi=80)


def measure(args: argparse.Namespace) -> None:
    if len(args.dataset) != len(args.run):
        raise CapdetError("Give one --run for each --dataset, in the same order.")
    results: dict[str, dict[str, Curve]] = {}
    for dataset, run in zip([Dataset.at(path) for path in args.dataset], args.run, strict=True):
        results[dataset.name] = {order: curve_of(dataset, run, order, args) for order in args.orders}
        show({dataset.name: results[dataset.name]}, args.json)
    if len(results) > 1:
        means = {order: mean_curve([own[order] for own in results.values()]) for order in args.orders}
        results = {"mean": means} | results
        show({"mean": means}, args.json)
    plot(results, args.output / "review.png")


if __name__ == "__main__":
    with cli.faults_explained():
        measure(parse_arguments())

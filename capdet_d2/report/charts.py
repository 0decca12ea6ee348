"""The geometry of the report's line charts, which the page draws as SVG."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MOST_POINTS = 200


class Chart(NamedTuple):
    """`points` is a polyline in a 100 x 100 square, whose axes run from 0 to `right` and `top`."""

    title: str
    points: str
    right: float
    top: float
    across: str


def precision_recall(curve: Sequence[float]) -> Chart:
    return _chart("Precision at IoU 0.5", list(enumerate(curve)), 100, 100, "recall")


def loss_charts(metrics: Path) -> list[Chart]:
    """From Detectron2's metrics.json. A resumed run repeats some steps, and a killed one cuts a line short."""
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for line in metrics.read_bytes().splitlines() if metrics.is_file() else []:
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            row = json.loads(line)
            for name, value in row.items():
                if "loss" in name and math.isfinite(value):
                    series[name][row["iteration"] + 1] = value
    return [
        _chart(name, sorted(values.items()), max(values), max(values.values()) or 1, "step")
        for name, values in sorted(series.items(), key=lambda item: (item[0] != "total_loss", item[0]))
        if values
    ]


def _chart(title: str, points: Sequence[tuple[float, float]], right: float, top: float, across: str) -> Chart:
    kept = [*points[: -1 : len(points) // MOST_POINTS + 1], points[-1]]
    return Chart(
        title, " ".join(f"{100 * x / right:.1f},{100 - 100 * y / top:.1f}" for x, y in kept), right, top, across
    )

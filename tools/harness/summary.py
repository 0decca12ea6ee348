"""One variant's figures over several datasets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

Figures = dict[str, Any]


def by_verdict(classes: Iterable[Mapping[str, Any]]) -> Figures:
    """The AP50 of the classes with each verdict. Each class has an "ap50" and a "verdict"."""
    groups = defaultdict(list)
    for own in classes:
        groups[own["verdict"]].append(own["ap50"])
    return {
        verdict: {"classes": len(own), "ap50": fmean(own), "lowest": min(own), "highest": max(own)}
        for verdict, own in groups.items()
    }


def over_datasets(results: Sequence[Figures]) -> Figures:
    """The mean of each number that all datasets have. Verdicts are pooled over all their classes."""
    figures = _means([{key: own[key] for key in own if key not in ("by_class", "by_verdict")} for own in results])
    classes = [entry for own in results for entry in own.get("by_class", {}).values()]
    return figures | ({"by_verdict": by_verdict(classes)} if classes else {})


def _means(results: Sequence[Figures]) -> Figures:
    means: Figures = {}
    for key in results[0]:
        values = [own[key] for own in results if key in own]
        if len(values) < len(results):
            continue
        if all(isinstance(value, dict) for value in values):
            means[key] = _means(values)
        elif all(isinstance(value, int | float) for value in values):
            means[key] = fmean(values)
    return means

"""Figures as text, Markdown tables and plots."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[float]]


def show(figures: Mapping[str, Any], as_json: bool = False) -> None:
    """Nested figures as YAML, or as one line of JSON."""
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(json.dumps(rounded) if as_json else yaml.safe_dump(rounded, sort_keys=False), flush=True)


def table(header: Sequence[object], rows: Iterable[Sequence[object]], decimals: int = 1) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = [[f"{cell:.{decimals}f}" if isinstance(cell, float) else str(cell) for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def plot(path: Path, top_k: Sequence[int], unit: str, panels: Sequence[Mapping[str, Curves]]) -> str:
    """Draws rows of titled panels, and returns the Markdown that shows them."""
    figure = Figure(figsize=(2 + 3 * len(panels[0]), 2.8 * len(panels)), layout="constrained")
    for axes, row in zip(figure.subplots(len(panels), len(panels[0]), squeeze=False), panels, strict=True):
        for axis, (title, curves) in zip(axes, row.items(), strict=True):
            for name, values in curves.items():
                axis.plot(top_k, values, marker="o", markersize=3, label=name)
            axis.set(title=title, xlabel=f"top {unit}", xscale="log", ylim=(0, None))
            axis.set_xticks(top_k, map(str, top_k))
            axis.minorticks_off()
            axis.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", fontsize="small")
    figure.savefig(path, dpi=80)
    return f"![Quality against the number of {unit}]({path.name})"

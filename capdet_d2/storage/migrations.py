"""Brings a stored run's settings up to today's format, one version at a time. Other code knows only today's.

A new setting that bears on predictions needs a new format, and a step here that gives earlier runs the value under
which they were trained. A retired one needs a step that drops it.
"""

from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]


def _from_1(settings: Settings) -> Settings:
    """Format 1 had these as constants, and neither views nor the dense head."""
    outlines = {"LEVELS": [[0.5, 1.0], [0.65, 0.8], [0.8, 0.4]], "DOUBT": 0.3, "UNLIKELY": 0.08, "FEWEST_CELLS": 6}
    outlines |= {"SPREAD": 0.5, "STRAY_SHARE": 0.015, "SMALLEST_SHARE": 0.08}
    added = {
        "BOXES": {"SURE_ABOVE": 0.0, "OUTLINES": outlines},
        "HEAD": {"MAP_BOX_CLASSES": 12, "MAP_BOX_PRESENCE": 0.15},
        "ENCODER": {"TRAINED_LAYERS": 0},
        "TILING": {"OVERLAP": 0.25, "SMALLEST_SIDE": 32, "BORDER": 0.02},
        "VIEWS": {"PER_PHOTO": 0},
    }
    own = settings["CAPDET"]
    return settings | {"CAPDET": own | {node: values | own.get(node, {}) for node, values in added.items()}}


_STEPS: list[Callable[[Settings], Settings]] = [_from_1]
FORMAT = len(_STEPS) + 1


def upgrade(settings: Settings, version: int) -> Settings:
    for step in _STEPS[version - 1 :]:
        settings = step(settings)
    return settings

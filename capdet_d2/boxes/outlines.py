"""Masks as COCO's polygons."""

from collections.abc import Sequence

import contourpy
import numpy as np

MOST_CORNERS = 48


def polygons(mask: np.ndarray, bbox: Sequence[float]) -> list[list[float]]:
    """The outer outlines of a mask in 0-1 that spans `bbox` (x, y, width, height). An empty mask has none."""
    generator = contourpy.contour_generator(z=np.pad(mask, 1), fill_type="OuterOffset")
    outlines = []
    for points, offsets in zip(*generator.filled(0.5, np.inf), strict=True):
        outer = np.asarray(points)[: np.asarray(offsets)[1] - 1]
        shares = (outer[:: len(outer) // MOST_CORNERS + 1] - 0.5) / mask.shape[::-1]
        outlines.append((shares * bbox[2:] + bbox[:2]).round(1).ravel().tolist())
    return [outline for outline in outlines if len(outline) >= 6]


def box_outline(bbox: Sequence[float]) -> list[float]:
    x, y, width, height = bbox
    return [x, y, x + width, y, x + width, y + height, x, y + height]

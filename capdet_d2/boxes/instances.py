"""Splits a class's map into separate objects, and fits a box and a mask to each."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import scipy.linalg

import os

X = lambda k, d: type(d)(os.environ.get(k, d))
INSIDE_ABOVE = X("IN", 0.5)  # Of the map's peak.
OUTLINE_AT = X("OUT", 0.5)  # Of the object's own peak.
CUT_BELOW = X("CUT", 0.95)  # A normalised cut times the root of the region's size, since large regions cut cheaply.
FEWEST_CELLS_TO_CUT = 6
SMALLEST_SHARE = X("SM", 0.08)  # Of the largest object's mass.
SMALLEST_PIECE = 0.2  # Of an object's largest piece.
GUIDE_PIXELS = 6  # A cell's width in the guide photo.
MASK_SIZE = 48


class Found(NamedTuple):
    box: tuple[float, float, float, float]  # xyxy, as shares of the photo's width and height
    score: float
    mask: np.ndarray  # uint8 [MASK_SIZE, MASK_SIZE] over the box


def find_instances(activation: np.ndarray, binding: np.ndarray | None, guide: np.ndarray) -> list[Found]:
    """The objects in a map [rows, columns].

    `binding` [N, N] says how strongly two cells are part of one object; without it, objects are connected regions.
    `guide` is the photo at GUIDE_PIXELS a cell, whose colours sharpen the outlines.
    """
    if activation.max() <= 0:
        return []
    inside = activation > INSIDE_ABOVE * activation.max()
    if binding is None:
        count, pieces = cv2.connectedComponents(inside.astype(np.uint8))
        groups = [np.flatnonzero(pieces == piece) for piece in range(1, count)]
    else:
        groups = _split(np.flatnonzero(inside), binding)
    masses = np.array([activation.flat[cells].sum() for cells in groups])
    found = []
    for cells, share in zip(groups, masses / masses.max(), strict=True):
        if share >= SMALLEST_SHARE:
            own = np.zeros(activation.shape, np.uint8)
            own.flat[cells] = 1
            # The slope around the object places its edge within a cell.
            reach = (own > 0) | ((cv2.dilate(own, np.ones((3, 3), np.uint8)) > 0) & ~inside)
            box, mask = _outline(activation * reach, guide)
            found.append(Found(box, float(activation.flat[cells].mean() * math.sqrt(share)), mask))
    return found


def _split(cells: np.ndarray, binding: np.ndarray) -> list[np.ndarray]:
    if len(cells) < FEWEST_CELLS_TO_CUT:
        return [cells]
    cost, first, second = best_cut(binding[np.ix_(cells, cells)])
    if cost * math.sqrt(len(cells)) >= CUT_BELOW:
        return [cells]
    return _split(cells[first], binding) + _split(cells[second], binding)


def best_cut(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The cheapest normalised cut along the graph's Fiedler vector (Shi and Malik), and its two sides."""
    weights = weights.astype(np.float32) + 1e-12
    np.fill_diagonal(weights, 0)
    degrees = weights.sum(1)
    scale = degrees**-0.5
    second_largest = [len(weights) - 2] * 2
    fiedler = scipy.linalg.eigh(scale[:, None] * weights * scale, subset_by_index=second_largest, driver="evx")[1][:, 0]
    order = np.argsort(fiedler * scale)
    volumes = degrees[order].astype(np.float64).cumsum()
    cuts = volumes - 2 * np.tril(weights[np.ix_(order, order)]).sum(1, dtype=np.float64).cumsum()
    costs = cuts[:-1] / volumes[:-1] + cuts[:-1] / np.maximum(volumes[-1] - volumes[:-1], 1e-30)
    best = int(costs.argmin())
    return float(costs[best]), order[: best + 1], order[best + 1 :]


def _outline(activation: np.ndarray, guide: np.ndarray) -> tuple[tuple[float, float, float, float], np.ndarray]:
    height, width = guide.shape[:2]
    fine = cv2.resize(activation.astype(np.float32), (width, height), interpolation=cv2.INTER_LINEAR)
    fine = cv2.ximgproc.guidedFilter(guide, fine, radius=X("GR", 8), eps=100)
    level = OUTLINE_AT * fine.max()
    _, pieces, stats, _ = cv2.connectedComponentsWithStats((fine >= level).astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    kept = np.concatenate([[False], areas >= SMALLEST_PIECE * areas.max()])[pieces]
    x, y, box_width, box_height = cv2.boundingRect(kept.astype(np.uint8))
    inside_box = 255 * kept[y : y + box_height, x : x + box_width].astype(np.uint8)
    mask = cv2.resize(inside_box, (MASK_SIZE, MASK_SIZE), interpolation=cv2.INTER_AREA)
    return (x / width, y / height, (x + box_width) / width, (y + box_height) / height), mask

"""The objects in a photo's maps, each with a box, a score and a mask."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.boxes.cuts import cut_regions
from capdet_d2.boxes.geometry import extent

DETAIL = 4  # Masks have this many points along a cell.


class Outlining(NamedTuple):
    """How maps become objects. `CAPDET.BOXES.OUTLINES` explains the fields."""

    cut_below: float = 0.95
    doubt: float = 1e-6
    levels: Sequence[Sequence[float]] = ((0.5, 1.0),)
    spread: float = 0.5
    stray_share: float = 0.015
    fewest_cells: int = 6
    unlikely: float = 0.08
    smallest_share: float = 0.0

    @classmethod
    def hedged(cls, boxes: CfgNode) -> "Outlining":
        """At every level, and with both the whole and its parts where a cut is uncertain."""
        own = boxes.OUTLINES
        cuts = boxes.CUT_BELOW, own.DOUBT * boxes.CUT_BELOW
        return cls(*cuts, own.LEVELS, own.SPREAD, own.STRAY_SHARE, own.FEWEST_CELLS, own.UNLIKELY)

    @classmethod
    def plain(cls, boxes: CfgNode) -> "Outlining":
        """One answer for each object."""
        own = boxes.OUTLINES
        return cls.hedged(boxes)._replace(doubt=1e-6, levels=own.LEVELS[:1], smallest_share=own.SMALLEST_SHARE)


class Found(NamedTuple):
    boxes: Tensor  # [G, 4] xyxy, in cells
    scores: Tensor  # In 0-1, as the maps are.
    columns: Tensor  # The map that each came from.
    shares: Tensor  # Its mass beside that of the map's largest object.
    masks: Tensor  # bool [G, DETAIL * rows, DETAIL * columns]


def find_instances(maps: Tensor, binding: Tensor, outlining: Outlining) -> Found:
    """The objects in `maps` [K, rows, columns]. `binding` [N, N] is from `maps.affinity`."""
    cut_below, doubt, levels, spread, stray, fewest_cells, unlikely, _ = outlining
    with torch.autocast(maps.device.type, enabled=False):
        rows, columns = maps.shape[1:]
        weights, own = binding.float().exp(), maps.float().flatten(1).clamp(min=0)
        values = (1 - spread) * own + spread * (own @ weights) / weights.sum(0).clamp(min=1e-20)
        map_of = torch.arange(maps.shape[0], device=maps.device).repeat(len(levels))
        level_of, trust = own.new_tensor(levels)[:, None].expand(-1, maps.shape[0], -1).flatten(0, 1).unbind(1)
        values = values[map_of]
        inside = values >= level_of[:, None] * values.amax(1, keepdim=True)
        members, origins, chances = cut_regions(inside, weights, cut_below, doubt, fewest_cells, unlikely)
        values, inside = values[origins], inside[origins]
        masses = (members * values).sum(1)
        largest = ((origins[:, None] == origins) * masses * chances).amax(1)
        shares = (masses / largest.clamp(min=1e-9)).clamp(max=1)
        # The slope around an object places its edge within a cell.
        near = F.max_pool2d(members.float().reshape(-1, 1, rows, columns), 3, 1, 1).flatten(1) > 0
        shown = (values * (members | (near & ~inside))).reshape(-1, 1, rows, columns)
        fine = F.interpolate(shown, scale_factor=DETAIL, mode="bilinear")[:, 0]
        masks = fine >= level_of[origins, None, None] * fine.amax((1, 2), keepdim=True)
        (left, right), (top, bottom) = (extent(masks.float().sum(axis), stray) for axis in (1, 2))
        boxes = torch.stack([left, top, right, bottom], dim=1) / DETAIL
        scores = trust[origins] * masses / members.sum(1) * (shares * chances).sqrt()
        return Found(boxes, scores, map_of[origins], shares, masks)

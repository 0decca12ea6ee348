"""The objects in a photo's maps, each with a box, a score and a mask."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.boxes.cuts import cut_regions

INSIDE_ABOVE = 0.5  # Of a map's peak for its objects, and of an object's own peak for its outline.
SPREAD = 0.5  # How much of a cell's value comes from the cells that it is bound to.
DETAIL = 4  # Masks have this many points along a cell.
STRAY_SHARE = 0.015  # Of a mask, left outside each side of its box.


class Found(NamedTuple):
    boxes: Tensor  # [G, 4] xyxy, in cells
    scores: Tensor  # In 0-1, as the maps are.
    columns: Tensor  # The map that each came from.
    shares: Tensor  # Its mass beside that of the map's largest object.
    masks: Tensor  # bool [G, DETAIL * rows, DETAIL * columns]


def find_instances(
    maps: Tensor,
    binding: Tensor,
    cut_below: float,
    doubt: float = 1e-6,
    levels: Sequence[tuple[float, float]] = ((INSIDE_ABOVE, 1.0),),
) -> Found:
    """The objects in `maps` [K, rows, columns]. `binding` [N, N] is from `maps.affinity`.

    With some `doubt`, an uncertain cut gives both the whole and its parts, at lower scores.
    Each of `levels`, a share of the peak and a weight for the scores, gives its own set of objects.
    """
    with torch.autocast(maps.device.type, enabled=False):
        rows, columns = maps.shape[1:]
        weights, own = binding.float().exp(), maps.float().flatten(1).clamp(min=0)
        values = (1 - SPREAD) * own + SPREAD * (own @ weights) / weights.sum(0).clamp(min=1e-20)
        map_of = torch.arange(maps.shape[0], device=maps.device).repeat(len(levels))
        level_of, trust = own.new_tensor(levels)[:, None].expand(-1, maps.shape[0], -1).flatten(0, 1).unbind(1)
        values = values[map_of]
        inside = values >= level_of[:, None] * values.amax(1, keepdim=True)
        members, origins, chances = cut_regions(inside, weights, cut_below, doubt)
        values, inside = values[origins], inside[origins]
        masses = (members * values).sum(1)
        largest = ((origins[:, None] == origins) * masses * chances).amax(1)
        shares = (masses / largest.clamp(min=1e-9)).clamp(max=1)
        # The slope around an object places its edge within a cell.
        near = F.max_pool2d(members.float().reshape(-1, 1, rows, columns), 3, 1, 1).flatten(1) > 0
        shown = (values * (members | (near & ~inside))).reshape(-1, 1, rows, columns)
        fine = F.interpolate(shown, scale_factor=DETAIL, mode="bilinear")[:, 0]
        masks = fine >= level_of[origins, None, None] * fine.amax((1, 2), keepdim=True)
        (left, right), (top, bottom) = _extent(masks.float().sum(1)), _extent(masks.float().sum(2))
        boxes = torch.stack([left, top, right, bottom], dim=1) / DETAIL
        scores = trust[origins] * masses / members.sum(1) * (shares * chances).sqrt()
        return Found(boxes, scores, map_of[origins], shares, masks)


def _extent(profiles: Tensor) -> tuple[Tensor, Tensor]:
    before = profiles.cumsum(1) / profiles.sum(1, keepdim=True)
    return (before <= STRAY_SHARE).sum(1), (before < 1 - STRAY_SHARE).sum(1) + 1

"""Overlapping tiles of a photo, in which small objects are larger, and how their detections become one set."""

import math
from collections.abc import Mapping

import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances

from capdet_d2.errors import CapdetError

Tile = tuple[int, int, int, int]  # xyxy in the photo's pixels

MAX_TILES = 16
OVERLAP = 0.25  # Of a tile's side. An object no larger than this lies whole in some tile.
SMALLEST_SIDE = 32
BORDER = 0.02  # A box this near a tile's side, as a share of the tile, is taken to be cut by it.


def check_tiles(tiles: int) -> None:
    if not 1 <= tiles <= MAX_TILES:
        raise CapdetError(f"The number of tiles along a photo must be from 1 to {MAX_TILES}, not {tiles}.")


def tile_boxes(width: int, height: int, tiles: int) -> list[Tile]:
    """Equal tiles that cover the photo, row by row: `tiles` along its longer side, fewer along a much shorter.

    One tile is the whole photo. A photo of a few pixels gets fewer tiles than asked for.
    """
    check_tiles(tiles)
    across, down = (_spans(side, math.ceil(tiles * side / max(width, height))) for side in (width, height))
    return [(left, top, right, bottom) for top, bottom in down for left, right in across]


def merge_tiles(whole: Instances, by_tile: Mapping[Tile, Instances], nms_threshold: float) -> Instances:
    """The whole photo's boxes and those of its tiles, each given in its own pixels, as one set, best first.

    A box that a tile's inner side cuts is dropped: a small object lies whole in another tile, and a large one is
    found in the whole photo.
    """
    height, width = whole.image_size
    boxes, scores, classes = [whole.pred_boxes.tensor], [whole.scores], [whole.pred_classes]
    for tile, found in by_tile.items():
        sides = torch.tensor(tile)
        own = found.pred_boxes.tensor + sides[:2].repeat(2)
        is_near = (own - sides).abs() < BORDER * (sides[2:] - sides[:2]).repeat(2)
        is_whole = ~(is_near & (sides != torch.tensor([0, 0, width, height]))).any(1)
        boxes.append(own[is_whole])
        scores.append(found.scores[is_whole])
        classes.append(found.pred_classes[is_whole])
    merged = Instances(
        whole.image_size, pred_boxes=Boxes(torch.cat(boxes)), scores=torch.cat(scores), pred_classes=torch.cat(classes)
    )
    return merged[batched_nms(merged.pred_boxes.tensor, merged.scores, merged.pred_classes, nms_threshold)]


def _spans(side: int, count: int) -> list[tuple[int, int]]:
    count = min(count, side // SMALLEST_SIDE)
    if count <= 1:
        return [(0, side)]
    length = math.ceil(side / (count - (count - 1) * OVERLAP))
    starts = [round(step * (side - length) / (count - 1)) for step in range(count)]
    return [(start, start + length) for start in starts]

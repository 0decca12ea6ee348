"""Overlapping tiles of a photo, in which small objects are larger, and how their detections become one set."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from PIL import Image

from capdet_d2.errors import CapdetError

Tile = tuple[int, int, int, int]  # xyxy in the photo's pixels
Window = tuple[float, float, float, float]  # xyxy in shares of the photo
MAX_TILES = 16


def check_tiles(tiles: int) -> None:
    if not isinstance(tiles, Integral) or not 1 <= tiles <= MAX_TILES:
        raise CapdetError(f"The number of tiles along a photo must be from 1 to {MAX_TILES}, not {tiles!r}.")


def crop(photo: Image.Image, window: Window, size: tuple[int, int]) -> Image.Image:
    """The `window` of a photo, which may have been decoded smaller than it is, at `size`."""
    left, top, right, bottom = (share * side for share, side in zip(window, photo.size * 2, strict=True))
    return photo.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom), reducing_gap=3.0)


def window_of(tile: Tile, size: tuple[int, int]) -> Window:
    return tile[0] / size[0], tile[1] / size[1], tile[2] / size[0], tile[3] / size[1]


def size_of(tile: Tile) -> tuple[int, int]:
    return tile[2] - tile[0], tile[3] - tile[1]


class Tiling(NamedTuple):
    """`CAPDET.TILING` explains the fields."""

    overlap: float = 0.25
    smallest_side: int = 32
    border: float = 0.02

    @classmethod
    def of(cls, settings: CfgNode) -> "Tiling":
        return cls(settings.OVERLAP, settings.SMALLEST_SIDE, settings.BORDER)

    def boxes(self, width: int, height: int, tiles: int) -> list[Tile]:
        """Equal tiles that cover the photo, row by row: `tiles` along its longer side, fewer along a much shorter.

        One tile is the whole photo. A photo of a few pixels gets fewer tiles than asked for.
        """
        check_tiles(tiles)
        across, down = (self._spans(side, math.ceil(tiles * side / max(width, height))) for side in (width, height))
        return [(left, top, right, bottom) for top, bottom in down for left, right in across]

    def merge(self, whole: Instances, by_tile: Mapping[Tile, Instances], nms_threshold: float) -> Instances:
        """The whole photo's boxes and those of its tiles, each given in its own pixels, as one set, best first.

        A box that a tile's inner side cuts is dropped: a small object lies whole in another tile, and a large one is
        found in the whole photo.
        """
        height, width = whole.image_size
        parts = [whole]
        for tile, found in by_tile.items():
            sides = torch.tensor(tile)
            own = found.pred_boxes.tensor + sides[:2].repeat(2)
            is_near = (own - sides).abs() < self.border * (sides[2:] - sides[:2]).repeat(2)
            is_whole = ~(is_near & (sides != torch.tensor([0, 0, width, height]))).any(1)
            parts.append(Instances(whole.image_size, **found.get_fields() | {"pred_boxes": Boxes(own)})[is_whole])
        merged = Instances.cat(parts)
        return merged[batched_nms(merged.pred_boxes.tensor, merged.scores, merged.pred_classes, nms_threshold)]

    def _spans(self, side: int, count: int) -> list[tuple[int, int]]:
        count = min(count, side // self.smallest_side)
        if count <= 1:
            return [(0, side)]
        length = math.ceil(side / (count - (count - 1) * self.overlap))
        starts = [round(step * (side - length) / (count - 1)) for step in range(count)]
        return [(start, start + length) for start in starts]

"""Overlapping tiles of a photo, in which small objects are larger."""

import math

from capdet_d2.errors import CapdetError

Tile = tuple[int, int, int, int]  # xyxy in the photo's pixels

MAX_TILES = 16
OVERLAP = 0.25  # Of a tile's side. An object no larger than this lies whole in some tile.
SMALLEST_SIDE = 32


def tile_boxes(width: int, height: int, tiles: int) -> list[Tile]:
    """Equal tiles that cover the photo, row by row: `tiles` along its longer side, and near square.

    One tile is the whole photo. A photo of a few pixels gets fewer tiles than asked for.
    """
    if not 1 <= tiles <= MAX_TILES:
        raise CapdetError(f"The number of tiles along a photo must be from 1 to {MAX_TILES}, not {tiles}.")
    across, down = (_spans(side, round(tiles * side / max(width, height))) for side in (width, height))
    return [(left, top, right, bottom) for top, bottom in down for left, right in across]


def _spans(side: int, count: int) -> list[tuple[int, int]]:
    count = min(count, side // SMALLEST_SIDE)
    if count <= 1:
        return [(0, side)]
    length = math.ceil(side / (count - (count - 1) * OVERLAP))
    starts = [round(step * (side - length) / (count - 1)) for step in range(count)]
    return [(start, start + length) for start in starts]

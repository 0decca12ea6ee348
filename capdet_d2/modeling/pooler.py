"""RoIAlign as one matrix product, which on a small grid is several times quicker on a CPU, backward most of all."""

import torch
from detectron2.structures import Boxes
from torch import Tensor, nn

from capdet_d2.boxes.geometry import bell, bin_weights, centres_and_sizes, steps


def box_averages(maps: Tensor, boxes: Tensor) -> Tensor:
    """[R, C]: the mean of maps [C, H, W] in boxes [R, 4], given in cells. It can be traced, for export."""
    down, across = (
        (torch.minimum(boxes[:, axis + 2, None], cells + 1) - torch.maximum(boxes[:, axis, None], cells)).clamp(min=0)
        for axis, cells in ((1, steps(maps.shape[1], boxes)), (0, steps(maps.shape[2], boxes)))
    )
    weights = (down[:, :, None] * across[:, None]).flatten(1)
    return (weights @ maps.flatten(1).T).float() / weights.sum(1, keepdim=True).clamp(min=1e-6)


def core_weights(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """[..., rows * columns], summing to 1, over the middle of `boxes` [..., 4], where their own object is."""
    centres, sizes = centres_and_sizes(boxes)
    weights = bell(centres, 0.275 * sizes + 0.2, rows, columns)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-20)


def pool(grid: Tensor, start: Tensor, end: Tensor, bins: int) -> Tensor:
    """[B, R, bins, bins, D] from `grid` [B, H, W, D], between the corners `start` and `end` [B, R, 2], in cells."""
    batch, height, width, channels = grid.shape
    across, down = (
        bin_weights(start[..., axis].flatten(), end[..., axis].flatten(), bins, cells).to(grid.dtype)
        for axis, cells in enumerate((width, height))
    )
    # Both are spread over the whole grid first, since one row is too short for vector instructions.
    across = across[:, None, :, None].expand(-1, -1, -1, height, -1).flatten(3)
    down = down[:, :, None, :, None].expand(-1, -1, -1, -1, width).flatten(3)
    weights = (down * across).reshape(batch, -1, height * width)
    return (weights @ grid.flatten(1, 2)).reshape(batch, -1, bins, bins, channels)


class MatrixPooler(nn.Module):
    """Pools `size` x `size` bins from one level. Boxes are enlarged `context` times, to show what surrounds them."""

    def __init__(self, size: int, stride: int, context: float = 1.0) -> None:
        super().__init__()
        self.size, self.stride, self.context = size, stride, context

    def forward(self, levels: list[Tensor], boxes: list[Boxes]) -> Tensor:
        """One level [B, D, H, W] and each photo's boxes in pixels -> [boxes, D, size, size]."""
        pooled = []
        for grid, photo_boxes in zip(levels[0].permute(0, 2, 3, 1).unbind(0), boxes, strict=True):
            centres, sizes = centres_and_sizes(photo_boxes.tensor[None] / self.stride)
            reach = sizes * self.context / 2
            pooled.append(pool(grid[None], centres - reach, centres + reach, self.size)[0])
        return torch.cat(pooled).permute(0, 3, 1, 2)

"""RoIAlign as one matrix product, which on a small grid is several times quicker on a CPU, backward most of all."""

import torch
from detectron2.structures import Boxes
from torch import Tensor, nn

SAMPLES = 2  # Points a bin and axis, as RoIAlign's sampling ratio.


def bin_weights(start: Tensor, end: Tensor, bins: int, cells: int) -> Tensor:
    """[R, bins, cells]: how much each bin of [start, end] reads from each cell. Outside the grid it reads zeros."""
    steps = (torch.arange(bins * SAMPLES, device=start.device) + 0.5) / (bins * SAMPLES)
    points = start[:, None] + (end - start)[:, None] * steps
    centres = torch.arange(cells, device=start.device) + 0.5
    bilinear = (1 - (points[..., None] - centres).abs()).clamp(min=0)
    return bilinear.reshape(-1, bins, SAMPLES, cells).mean(2)


def box_averages(maps: Tensor, boxes: Tensor) -> Tensor:
    """[R, C]: the mean of maps [C, H, W] in boxes [R, 4], given in cells. It can be traced, for export."""
    down, across = (
        (torch.minimum(boxes[:, axis + 2, None], cells + 1) - torch.maximum(boxes[:, axis, None], cells)).clamp(min=0)
        for axis, cells in ((1, torch.arange(maps.shape[1]).to(boxes)), (0, torch.arange(maps.shape[2]).to(boxes)))
    )
    weights = (down[:, :, None] * across[:, None]).flatten(1)
    return (weights @ maps.flatten(1).T).float() / weights.sum(1, keepdim=True).clamp(min=1e-6)


class MatrixPooler(nn.Module):
    """Pools `size` x `size` bins from one level. Boxes are enlarged `context` times, to show what surrounds them."""

    def __init__(self, size: int, stride: int, context: float = 1.0) -> None:
        super().__init__()
        self.size, self.stride, self.context = size, stride, context

    def forward(self, levels: list[Tensor], boxes: list[Boxes]) -> Tensor:
        """One level [B, D, H, W] and each photo's boxes in pixels -> [boxes, D, size, size]."""
        pooled = []
        for grid, photo_boxes in zip(levels[0].unbind(0), boxes, strict=True):
            channels, height, width = grid.shape
            corners = photo_boxes.tensor / self.stride
            centre, half = (corners[:, 2:] + corners[:, :2]) / 2, (corners[:, 2:] - corners[:, :2]) * self.context / 2
            start, end = centre - half, centre + half
            across = bin_weights(start[:, 0], end[:, 0], self.size, width).to(grid.dtype)
            down = bin_weights(start[:, 1], end[:, 1], self.size, height).to(grid.dtype)
            # Both are spread over the whole grid first, since one row is too short for vector instructions.
            across = across[:, None, :, None].expand(-1, -1, -1, height, -1).flatten(3)
            down = down[:, :, None, :, None].expand(-1, -1, -1, -1, width).flatten(3)
            weights = (down * across).reshape(-1, height * width)
            pooled.append((weights @ grid.flatten(1).T).reshape(-1, self.size, self.size, channels))
        return torch.cat(pooled).permute(0, 3, 1, 2)

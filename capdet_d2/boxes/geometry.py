"""The geometry of xyxy boxes [..., 4] on a grid. It broadcasts, so it serves pairs and batches alike."""

import torch
from torch import Tensor

SAMPLES = 2  # Points a bin and axis, as RoIAlign's sampling ratio.


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]).clamp(min=0) * (boxes[..., 3] - boxes[..., 1]).clamp(min=0)


def intersection(first: Tensor, second: Tensor) -> Tensor:
    width, height = (
        first[..., axis + 2].minimum(second[..., axis + 2]) - first[..., axis].maximum(second[..., axis])
        for axis in (0, 1)
    )
    return width.clamp(min=0) * height.clamp(min=0)


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared + 1e-9)


def giou_loss(first: Tensor, second: Tensor) -> Tensor:
    """One minus the generalised IoU. torchvision's indexes by a mask, for which the host must wait."""
    shared = intersection(first, second)
    union = area(first) + area(second) - shared
    hull = area(torch.cat([first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:])], dim=-1))
    return 1 - shared / (union + 1e-7) + (hull - union) / (hull + 1e-7)


def nested(first: Tensor, second: Tensor, share: float) -> Tensor:
    """Whether more than `share` of the smaller box lies in the other."""
    return intersection(first, second) > share * area(first).minimum(area(second))


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Rows [B, K, D] of `values` [B, N, D] at `indices` [B, K]."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))


def steps(count: int, like: Tensor) -> Tensor:
    """0 to `count` - 1, made on the device and in the type of `like`."""
    return torch.arange(count, device=like.device).to(like.dtype)


def cell_centres(rows: int, columns: int, like: Tensor) -> Tensor:
    """[rows * columns, 2]: x and y, row by row."""
    down, across = torch.meshgrid(steps(rows, like), steps(columns, like), indexing="ij")
    return torch.stack([across, down], dim=-1).reshape(-1, 2) + 0.5


def bell(centres: Tensor, spreads: Tensor, rows: int, columns: int) -> Tensor:
    """[..., rows * columns]: a Gaussian that peaks at 1, for each of `centres` and `spreads` [..., 2], in cells."""
    across, down = (
        (-0.5 * ((steps(cells, centres) + 0.5 - centres[..., axis, None]) / spreads[..., axis, None]) ** 2)
        for axis, cells in enumerate((columns, rows))
    )
    return (down.exp()[..., None] * across.exp()[..., None, :]).flatten(-2)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., 2:] + boxes[..., :2]) / 2, boxes[..., 2:] - boxes[..., :2]


def extent(profiles: Tensor, stray: float) -> tuple[Tensor, Tensor]:
    """The whole steps between which each of `profiles` [N, steps] lies, but for the share `stray` on either side."""
    before = profiles.cumsum(1) / profiles.sum(1, keepdim=True)
    return (before <= stray).sum(1), (before < 1 - stray).sum(1) + 1


def bin_weights(start: Tensor, end: Tensor, bins: int, cells: int) -> Tensor:
    """[R, bins, cells]: how much each bin of [start, end] reads from each cell. Outside the grid it reads zeros."""
    shares = (torch.arange(bins * SAMPLES, device=start.device) + 0.5) / (bins * SAMPLES)
    points = start[:, None] + (end - start)[:, None] * shares
    centres = torch.arange(cells, device=start.device) + 0.5
    bilinear = (1 - (points[..., None] - centres).abs()).clamp(min=0)
    return bilinear.reshape(-1, bins, SAMPLES, cells).mean(2)

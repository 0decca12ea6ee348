"""The trained layers between the frozen encoder and Detectron2's heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SHAPE_CUES = 8
CUE_CELLS = 8  # Offsets are measured in this many cells, which brings them near 1.


def shape_cues(weights: Tensor, columns: int) -> Tensor:
    """Where the cells that belong with each cell lie: [B, N, 8] from affinities [B, N, N] whose rows sum to 1.

    The cues are the offset to those cells' centre, their spread, and the pull of the four neighbours.
    They do not depend on the class, so rare classes learn shape from common ones.
    """
    count = weights.shape[-1]
    cells = torch.arange(count, device=weights.device)
    position = torch.stack([cells % columns, cells // columns], dim=1) / CUE_CELLS
    with torch.autocast(weights.device.type, enabled=False):
        if weights.dtype == torch.float32:
            mean, square = (weights @ torch.cat([position, position**2], dim=1)).chunk(2, dim=-1)
        else:
            mean, square = _rough_moments(weights, columns)
    spread = (square - mean**2).clamp(min=1e-4).sqrt()
    neighbours = torch.stack([cells - 1, cells + 1, cells - columns, cells + columns], dim=1).clamp(0, count - 1)
    pull = weights.gather(2, neighbours.expand(weights.shape[0], -1, -1)).float()
    return torch.cat([4 * (mean - position), 2 * spread, (pull + 1e-4).log() / 2 + 2], dim=-1)


def _rough_moments(weights: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    """bfloat16 is exact enough for each column's and row's share, though not for the moments themselves."""
    cells = torch.arange(weights.shape[-1], device=weights.device)
    sides = columns, len(cells) // columns
    lines = torch.cat([F.one_hot(cells % columns, sides[0]), F.one_hot(cells // columns, sides[1])], dim=1)
    moments = []
    for shares in (weights @ lines.to(weights.dtype)).float().split(sides, dim=-1):
        places = cells[: shares.shape[-1]] / CUE_CELLS
        moments.append(F.normalize(shares, p=1, dim=-1) @ torch.stack([places, places**2], dim=1))
    mean, square = torch.stack(moments, dim=-1).unbind(-2)
    return mean, square


class Neck(nn.Module):
    """Features [B, h, w, D] and cues [B, h, w, K] -> [B, channels, h, w]."""

    def __init__(self, features: int, cues: int, channels: int, blocks: int) -> None:
        super().__init__()
        self.features = nn.Linear(features, channels)
        self.cues = nn.Linear(cues, channels)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(blocks + 1))
        self.blocks = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(blocks))

    def forward(self, features: Tensor, cues: Tensor, inside: Tensor) -> Tensor:
        """`inside` [B, h, w, 1] is false on a batch's padding, which must look like the photo's border."""
        x = self.features(features) + self.cues(cues)
        for norm, block in zip(self.norms, self.blocks, strict=False):
            x = x + block((F.relu(norm(x)) * inside).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return (self.norms[-1](x) * inside).to(x.dtype).permute(0, 3, 1, 2)

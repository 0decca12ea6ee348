"""Doubts a box that looks unlike all that its class was taught with.

The trained layers never saw a photo of another kind, so they may find blood cells in a street.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FEWEST_BOXES = 8
OF_MEDIAN, OF_RARE, RARE = 0.75, 0.9, 0.05  # The limit is at most these shares of a usual and of a rare box's cosine.
FADE, LEAST = 0.12, 0.05  # Within this cosine below the limit, a score falls to this share.


class Familiarity(nn.Module):
    """Until `fit`, it doubts nothing."""

    directions: Tensor
    limits: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(classes, width))
        self.register_buffer("limits", torch.zeros(classes))

    def forward(self, patches: Tensor, core: Tensor) -> Tensor:
        """Factors [B, R, C] for the boxes whose weights over the cells are `core` [B, R, N], from patches [B, N, D]."""
        pooled = core.to(patches.dtype) @ patches[..., : self.directions.shape[1]]
        cosines = F.normalize(pooled.float(), dim=-1) @ self.directions.T
        return (1 + (cosines - self.limits) / FADE).clamp(LEAST, 1)

    def fit(self, by_class: Sequence[Tensor]) -> None:
        """From the encoder's last layer, pooled under each class's boxes: [boxes, D]."""
        self.directions.zero_()
        self.limits.zero_()
        for label, pooled in enumerate(by_class):
            if len(pooled) >= FEWEST_BOXES:
                unit = F.normalize(pooled.float())
                self.directions[label] = direction = F.normalize(unit.sum(0), dim=0)
                cosines = unit @ direction
                self.limits[label] = min(OF_MEDIAN * cosines.median(), OF_RARE * cosines.quantile(RARE))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """Weights that were never fitted may lack these."""
        super()._load_from_state_dict(self.state_dict(prefix=prefix) | state_dict, prefix, *arguments)

"""Antialiased resizing as two matrix products. ONNX has an operator for it, which few runtimes get right."""

from typing import Any

import torch
from torch import Tensor


def across(pixels: Tensor, width: Any, mode: str) -> Tensor:
    return pixels @ _weights(pixels.shape[-1], width, mode)


def down(pixels: Tensor, height: Any, mode: str) -> Tensor:
    return _weights(pixels.shape[-2], height, mode).transpose(0, 1) @ pixels


def as_pillow(pixels: Tensor, size: Tensor, mode: str) -> Tensor:
    """[..., H, W] in 0-255 at `size`, its height and width: across and then down, in whole levels after each."""
    for resize, side in ((across, size[1]), (down, size[0])):
        pixels = (resize(pixels, side, mode) + 0.5).floor().clamp(0, 255)
    return pixels


def _weights(source: Any, target: Any, mode: str) -> Tensor:
    """[source, target], with Pillow's filters. In a trace the two lengths are tensors."""
    # Distances between the pixels' centres are taken in whole numbers, which a runtime in bfloat16 leaves exact.
    sources, targets = (2 * torch.arange(length) + 1 for length in (source, target))
    longer = torch.maximum(sources[-1:], targets[-1:]) + 1
    away = (sources[:, None] * target - targets * source).float().abs() / longer.float()
    if mode == "bilinear":
        weights = (1 - away).clamp(min=0)
    else:
        away = away.clamp(max=2)
        weights = torch.where(
            away < 1, (1.5 * away - 2.5) * away * away + 1, ((2.5 - 0.5 * away) * away - 4) * away + 2
        )
    return weights / weights.sum(0, keepdim=True)

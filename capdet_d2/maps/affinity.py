"""How much two patches of a photo belong together: by what they show, and by which object they are part of."""

import torch
from torch import Tensor
from torch.nn import functional as F

TEMPERATURE = 0.1


def likeness(patches: Tensor) -> Tensor:
    """Logits [..., N, N] from patches [..., N, D]: high for the same kind of thing."""
    unit = F.normalize(patches, dim=-1)
    return (unit / TEMPERATURE) @ unit.transpose(-1, -2)


def alike(patches: Tensor) -> Tensor:
    """Weights [..., N, N] whose rows sum to 1, from patches [..., N, D]."""
    return likeness(patches).softmax(-1)


def smooth(maps: Tensor, weights: Tensor) -> Tensor:
    """Maps [..., N, C], each value replaced by its mean under `weights` [..., N, N]."""
    return (weights @ maps.to(weights.dtype)).float()


def binding(queries: Tensor, keys: Tensor, padding: Tensor | None = None) -> Tensor:
    """Symmetric log-affinities [..., N, N] from attention heads [..., N, heads, D]: high within one object.

    Patch features are alike on two dogs side by side, while a few attention heads stay on their own dog.
    `padding` [..., 1, N] is added to the logits.
    """
    heads, normalisers = queries.shape[-2], torch.zeros_like(queries[..., 0, :1]).float()
    for query, key in zip(queries.unbind(-2), keys.unbind(-2), strict=True):
        logits = query @ key.transpose(-1, -2)
        logits = logits if padding is None else logits.add_(padding)
        normalisers = normalisers + logits[..., :1].float() - logits.log_softmax(-1)[..., :1].float()
    # The mean of the log-attention and its transpose, as one product, since adding a transpose is slow.
    own = -normalisers if padding is None else heads * padding.transpose(-1, -2) - normalisers
    query, key, own = queries.flatten(-2), keys.flatten(-2), own.to(queries.dtype)
    left, right = (
        torch.cat([query, key, own, torch.ones_like(own)], -1),
        torch.cat([key, query, torch.ones_like(own), own], -1),
    )
    return (left / (2 * heads)) @ right.transpose(-1, -2)


def nearness(grid: Tensor) -> Tensor:
    """`binding` for an encoder without such heads: [N, N] by distance within a grid [..., rows, columns, D]."""
    rows, columns = grid.shape[-3:-1]
    cells = torch.arange(rows * columns, device=grid.device)
    down, across = (cells // columns).float(), (cells % columns).float()
    return -((down[:, None] - down) ** 2 + (across[:, None] - across) ** 2).clamp(max=120) / 4

"""How much two patches of a photo belong together: by what they show, and by which object they are part of."""

from torch import Tensor
from torch.nn import functional as F

TEMPERATURE = 0.1


def likeness(patches: Tensor) -> Tensor:
    """Logits [..., N, N] from patches [..., N, D]: high for the same kind of thing."""
    unit = F.normalize(patches, dim=-1)
    return (unit / TEMPERATURE) @ unit.mT


def smooth(maps: Tensor, patches: Tensor) -> Tensor:
    """Maps [..., N, C], each value replaced by the mean over similar patches [..., N, D]."""
    return (likeness(patches).softmax(-1) @ maps.to(patches.dtype)).float()


def binding(queries: Tensor, keys: Tensor) -> Tensor:
    """Symmetric log-affinities [..., N, N] from attention heads [..., N, heads, D]: high within one object.

    Patch features are alike on two dogs side by side, while a few attention heads stay on their own dog.
    """
    attention = (queries.transpose(-3, -2) @ keys.movedim(-3, -1)).log_softmax(-1).mean(-3)
    return (attention + attention.mT) / 2

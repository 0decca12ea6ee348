"""The multiple instance learning loss (Ye et al., Eq. 10-11)."""

import torch
from torch import Tensor

from capdet_d2.labels import DOUBTFUL, PRESENT


def mil_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """One photo's loss, from the class logits [P, C] of the boxes that match a pseudo box, and its labels [C].

    Doubtful classes are left out of Eq. 10's softmax, so nothing pushes them down. Eq. 11 is undefined
    without a box or a label, and the loss is then 0.
    """
    present = labels == PRESENT
    if not len(logits) or not present.any():
        return logits.sum() * 0
    best = logits.amax(0).masked_fill(labels == DOUBTFUL, -torch.inf)
    return -best.log_softmax(0)[present].mean()

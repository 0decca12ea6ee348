"""The multiple instance learning loss (Ye et al., Eq. 10-11)."""

from torch import Tensor

from capdet_d2.labels import DOUBTFUL, PRESENT

LEFT_OUT = -1e4  # A logit that counts for nothing, yet leaves the gradients finite.


def mil_loss(logits: Tensor, labels: Tensor, matched: Tensor | None = None) -> Tensor:
    """Each photo's loss [...], from its boxes' class logits [..., P, C] and its labels [..., C].

    The bag holds the boxes that match a pseudo box: all, or those that `matched` [..., P] flags. Doubtful classes are
    left out of Eq. 10's softmax, so nothing pushes them down. Eq. 11 is undefined without a box or a label, and the
    loss is then 0.
    """
    if not logits.shape[-2]:
        return logits.sum((-2, -1))
    present = labels == PRESENT
    if matched is not None:
        logits, present = logits.masked_fill(~matched[..., None], LEFT_OUT), present & matched.any(-1, keepdim=True)
    best = logits.amax(-2).masked_fill(labels == DOUBTFUL, LEFT_OUT)
    return -(best.log_softmax(-1) * present).sum(-1) / present.sum(-1).clamp(min=1)

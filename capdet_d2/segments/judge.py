"""What a collection teaches about its segments: which ones give a class away, and which ones are whole objects.

A map may cover the street that foretells a car. A classifier that must explain each photo's labels by one of its
bounded things finds the car. And whether a class is a part, an object or a group shows in what its other photos chose.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou

from capdet_d2.labels import ABSENT, PRESENT
from capdet_d2.segments.ranking import WITHIN_ABOVE, Described
from capdet_d2.workers import Spread

BAG = 40  # A photo's likeliest things, one of which must explain its labels.
DECAY, STEPS = 5e-4, 25
INHERITED = 0.3  # A whole gets its part's evidence, times this power of the part's share of it.
PEER_PHOTOS, NEIGHBOURS, ROUNDS = 60, 12, 2
SHAPE_WEIGHTS, MOST_FOR_SHAPE, TEMPERATURE = (0.08, 0.06), 0.18, 0.1
UNSUPPORTED, SUPPORT_POWER = 0.05, 0.7


class Judge(NamedTuple):
    weights: Tensor  # [D, classes]
    # The peers: the segments of some photos of each class, and how far each was chosen for that class.
    looks: Tensor
    shapes: Tensor
    photos: Tensor
    peer_rows: Tensor  # Into the three above.
    peer_classes: Tensor
    chosen: Tensor

    @classmethod
    def fit(cls, photos: Sequence[Described], numbers: Sequence[int], labels: Tensor, spread: Spread = map) -> "Judge":
        """`labels` are [photos, classes], and each photo's `fit` is for its present classes."""
        present = [(own == PRESENT).nonzero()[:, 0] for own in labels]
        is_peer = (labels == PRESENT) & ((labels == PRESENT).cumsum(0) <= PEER_PHOTOS)
        peers = is_peer.any(1).nonzero()[:, 0].tolist()
        counts = torch.tensor([len(photos[index].boxes) for index in peers])
        rows, columns = is_peer[peers].repeat_interleave(counts, dim=0).nonzero().unbind(1)
        judge = cls(
            _fit_giveaways(photos, labels),
            torch.cat([photos[index].looks for index in peers]).bfloat16(),
            torch.cat([photos[index].shapes for index in peers]),
            torch.tensor([numbers[index] for index in peers]).repeat_interleave(counts),
            rows,
            columns,
            torch.ones(len(rows)),
        )

        def chosen(index: int) -> Tensor:
            own, classes = photos[index], present[index]
            return _near_chosen(own, judge.scores(own, numbers[index], classes))[:, is_peer[index, classes]].flatten()

        for _ in range(ROUNDS):
            judge = judge._replace(chosen=torch.cat(list(spread(chosen, peers))))
        return judge

    def scores(self, photo: Described, number: int, classes: Tensor) -> Tensor:
        """[S, K] for the photo's `classes` [K]. `number` tells its own segments among the peers."""
        logits = photo.content @ self.weights[:, classes]
        areas = photo.shared.diag()
        holds = (photo.shared > WITHIN_ABOVE * areas) * (areas / areas[:, None]).clamp(max=1) ** INHERITED
        giveaway = (holds[..., None] * (logits - logits.amax(0)).sigmoid()).amax(1)
        support = torch.stack([self._support(photo, number, label) for label in classes.tolist()], dim=1)
        return photo.scores(giveaway * photo.fit) * (support + UNSUPPORTED) ** SUPPORT_POWER

    def _support(self, photo: Described, number: int, label: int) -> Tensor:
        """[S] in 0-1: how far the likest segments of the class's other photos were chosen."""
        own = ((self.peer_classes == label) & (self.photos[self.peer_rows] != number)).nonzero()[:, 0]
        rows = self.peer_rows[own]
        if not len(rows):
            return torch.ones(len(photo.boxes))
        unlike_shape = (photo.shapes[:, None] - self.shapes[rows]) ** 2 @ torch.tensor(SHAPE_WEIGHTS)
        likeness = photo.looks @ self.looks[rows].float().T - unlike_shape.clamp(max=MOST_FOR_SHAPE)
        likeness, nearest = likeness.topk(min(NEIGHBOURS, len(rows)))
        return ((likeness / TEMPERATURE).softmax(1) * self.chosen[own][nearest]).sum(1)


def _near_chosen(photo: Described, scores: Tensor) -> Tensor:
    """[S, K] in 0-1: how nearly each segment has the box of a chosen one, and how good that is."""
    chosen = photo.choose(scores) / scores.amax(0).clamp(min=1e-9)
    overlap = ((box_iou(photo.boxes, photo.boxes) - 0.4) / 0.4).clamp(0, 1)
    return (overlap[..., None] * chosen).amax(1)


@torch.enable_grad()
def _fit_giveaways(photos: Sequence[Described], labels: Tensor) -> Tensor:
    """Multiple instance logistic regression. Each class's photos weigh as much as those without it."""
    contents, priors = [], []
    for photo in photos:
        likely, kept = (photo.solidity * photo.votes**0.3 * photo.areas**0.15).topk(min(BAG, len(photo.boxes)))
        contents.append(photo.content[kept])
        priors.append((2 * (likely + 1e-6).log()).log_softmax(0))
    bags = pad_sequence(contents, batch_first=True) - torch.cat(contents).mean(0)
    prior = pad_sequence(priors, batch_first=True, padding_value=-50.0)[..., None]
    present, absent = (labels == PRESENT).float(), (labels == ABSENT).float()
    balance = present / present.sum(0).clamp(min=3) + absent / absent.sum(0).clamp(min=10)
    weights = torch.zeros(bags.shape[2], labels.shape[1], requires_grad=True)
    bias = torch.zeros(labels.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=STEPS, line_search_fn="strong_wolfe")
    gain = 10  # Unit vectors need large weights, and the bias does not.

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = (bags @ (gain * weights) + prior).logsumexp(1) + bias
        total = F.binary_cross_entropy_with_logits(logits, present, balance, reduction="sum")
        total = total + DECAY * (gain * weights).square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    return gain * weights.detach()

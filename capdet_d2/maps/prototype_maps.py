"""The default maps, learned from which photos have a word and which do not. No text model takes part.

A linear classifier finds the patches that give a word away. Those are often a part, such as a face, so they only
seed a prototype, whose cosine covers the whole object. A small network then learns from all classes' prototypes
at once, which teaches it to tell neighbouring classes apart.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from capdet_d2.labels import DOUBTFUL, PRESENT
from capdet_d2.maps import affinity
from capdet_d2.maps.examples import Examples
from capdet_d2.maps.model import MAP_MODEL_REGISTRY, MapModel
from capdet_d2.maps.prototypes import fit_prototypes, prototype_maps, top_mean
from capdet_d2.progress import progress_bar

TOP_SHARE = 0.06  # A photo's score for a word is the mean over this share of its patches.
OBJECT_ABOVE, BACKGROUND_BELOW = 0.55, 0.3  # Shares of a prototype map's peak. Patches between teach nothing.
BOXED_POWER, BOXED_WEIGHT = 0.5, 10
HIDDEN, DROPOUT = 256, 0.4
IGNORED = -1


@MAP_MODEL_REGISTRY.register()
class PrototypeMaps(MapModel):
    prototypes: Tensor

    def __init__(self, words: Mapping[str, Sequence[str]], classes: int, width: int) -> None:
        super().__init__(words, classes, width)
        self.giveaway = nn.Linear(width, len(words))
        self.register_buffer("prototypes", torch.zeros(len(words), width))
        self.classifier = nn.Sequential(nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, classes + 1))

    @classmethod
    def fit(cls, cfg: CfgNode, examples: Examples, words: Mapping[str, Sequence[str]], classes: int) -> Self:
        model = cls(words, classes, len(examples.mean)).adopt(examples)
        model._fit_giveaway(examples, cfg.CAPDET.MAPS.STEPS)
        model.prototypes = fit_prototypes(examples, classes, model._giveaways)
        model._fit_classifier(examples, model._patch_targets(examples), cfg.CAPDET.MAPS.STEPS)
        return model

    def word_maps(self, patches: Tensor, alike: Tensor, words: Tensor) -> Tensor:
        return prototype_maps(self.prototypes[words], patches, alike)

    def class_maps(self, patches: Tensor, alike: Tensor, present: Tensor | None = None) -> Tensor:
        logits, words = self.classifier(patches).float(), torch.arange(self.classes, device=patches.device)
        if present is not None:
            logits, words = logits[..., F.pad(present, (0, 1), value=self.classes)], present
        # The network knows which class it is, and the prototype how far the object reaches.
        return (affinity.smooth(logits.softmax(-1)[..., :-1], alike) * self.word_maps(patches, alike, words)).sqrt()

    def presence(self, patches: Tensor, words: Tensor) -> Tensor:
        return top_mean(self._giveaways(patches, words), TOP_SHARE).sigmoid()

    def _giveaways(self, patches: Tensor, words: Tensor) -> Tensor:
        weights = self.giveaway.weight[words].transpose(-1, -2).to(patches.dtype)
        return (patches @ weights).float() + self.giveaway.bias[words].unsqueeze(-2)

    def _fit_giveaway(self, examples: Examples, steps: int) -> None:
        present = (examples.labels == PRESENT).float()
        rarity = (len(examples) / present.sum(0).clamp(min=1)) ** 0.5
        nn.init.zeros_(self.giveaway.weight)
        nn.init.constant_(self.giveaway.bias, -2)
        optimizer = torch.optim.AdamW([self.giveaway.weight, self.giveaway.bias], lr=3e-3, weight_decay=0.05)
        for _ in _descend("word maps", optimizer, steps):
            photos, patches = examples.batch(32, 128)
            with examples.autocast():
                logits = top_mean(self.giveaway(patches), TOP_SHARE).float()
            known = (examples.labels[photos] != DOUBTFUL).float()
            F.binary_cross_entropy_with_logits(logits, present[photos], known, pos_weight=rarity).backward()

    @torch.no_grad()
    def _patch_targets(self, examples: Examples) -> Tensor:
        """A class, the background or IGNORED for each of the examples' patches."""
        targets = torch.full((len(examples.patches),), self.classes, device=examples.device)
        for batch in examples.labelled("patch labels", targets.new_ones(self.classes) > 0):
            maps = self.word_maps(batch.patches, batch.alike, batch.words)
            boxed = maps * batch.in_boxes  # Inside a real box, a weak map is more likely the object than not.
            boxed = (boxed / boxed.amax(1, keepdim=True).clamp(min=1e-6)) ** BOXED_POWER
            best, which = boxed.where(batch.is_boxed, maps).max(2)
            otherwise = torch.where(best >= BACKGROUND_BELOW, IGNORED, self.classes)
            targets[batch.rows] = batch.words.gather(1, which).where(best > OBJECT_ABOVE, otherwise)
        return targets

    def _fit_classifier(self, examples: Examples, targets: Tensor, steps: int) -> None:
        photo_of = torch.repeat_interleave(examples.sizes)
        weights, owners = torch.ones(len(examples)), photo_of.cpu()
        weights[list(examples.boxes)] = BOXED_WEIGHT
        # On the host, since sums of a million chances need float64, which Apple's GPUs lack.
        chances = (_balanced_chances(targets.cpu(), owners, self.classes) * weights[owners]).cumsum(0)
        doubtful = F.pad(examples.labels[:, : self.classes] == DOUBTFUL, (0, 1))
        optimizer = torch.optim.AdamW(self.classifier.parameters(), lr=3e-3, weight_decay=0.05)
        for _ in _descend("class maps", optimizer, steps):
            draws = chances[-1] * torch.rand(1024, dtype=chances.dtype)
            chosen = torch.searchsorted(chances, draws, right=True).to(examples.device, non_blocking=targets.is_cuda)
            with examples.autocast():
                logits = self.classifier(F.dropout(examples.patches[chosen].to(examples.dtype), DROPOUT)).float()
            F.cross_entropy(logits.masked_fill(doubtful[photo_of[chosen]], -torch.inf), targets[chosen]).backward()


def _descend(name: str, optimizer: torch.optim.Optimizer, steps: int) -> Iterator[None]:
    """Yields once a step, for the caller to compute gradients."""
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with progress_bar(name, steps) as bar:
        for _ in range(steps):
            optimizer.zero_grad()
            yield
            optimizer.step()
            schedule.step()
            bar.update()


def _balanced_chances(targets: Tensor, photo_of: Tensor, classes: int) -> Tensor:
    """How often to draw each patch: small objects and rare classes more often, the background half the time."""
    is_object, is_background = (targets != IGNORED) & (targets < classes), targets == classes
    labels = targets[is_object]
    _, which, sizes = (photo_of[is_object] * classes + labels).unique(return_inverse=True, return_counts=True)
    weights = sizes[which].double().rsqrt()
    weights = weights * torch.bincount(labels, weights, minlength=classes)[labels].rsqrt()
    chances = is_background.double() / is_background.sum().clamp(min=1)
    chances[is_object] = weights / weights.sum()
    return chances

"""Finds each word's prototype: the direction from a photo's border to the word's object, in feature space."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.labels import ABSENT, PRESENT
from capdet_d2.maps import affinity
from capdet_d2.maps.examples import Batch, Examples

SEED_POWER = 6.0
FEWEST_NEGATIVES = 5
COMMONER_BY = 2
EXPLAINED = 0.95  # Less than all, because one class may be a kind of another.
VAGUE_ABOVE, CRISP_BELOW = 0.5, 0.33  # Shares of a map's cells that are neither clearly in nor out.


class _Seeding(NamedTuple):
    """Where to look for a word. The first look at each photo fills `stands_out` and `borders`."""

    giveaways: Callable[[Tensor, Tensor], Tensor]
    has_negatives: Tensor  # [words]
    stands_out: Tensor  # [the examples' patches, 1]
    borders: Tensor  # [photos, 1, D]

    def look(self, batch: Batch) -> None:
        border = _border(*batch.shape, batch.patches.device)
        unit = F.normalize(batch.patches, dim=-1)
        like_border = top_mean(unit[:, border] @ unit.mT, 0.25)[..., None]
        self.stands_out[batch.rows] = _to_unit_range(-affinity.smooth(like_border, batch.alike))
        self.borders[batch.photos] = batch.patches[:, border].float().mean(1, keepdim=True)

    def seeds(self, batch: Batch) -> Tensor:
        """[B, N, K]"""
        gives_away = _to_unit_range(affinity.smooth(self.giveaways(batch.patches, batch.words), batch.alike))
        stands_out, has_negatives = self.stands_out[batch.rows], self.has_negatives[batch.words][:, None]
        return torch.where(has_negatives, (gives_away * stands_out).sqrt(), stands_out) ** SEED_POWER * batch.in_boxes


def prototype_maps(prototypes: Tensor, patches: Tensor, alike: Tensor) -> Tensor:
    """[..., N, K] from unit `prototypes` [..., K, D]. Each map peaks at 1."""
    cosines = F.normalize(patches, dim=-1) @ prototypes.transpose(-1, -2).to(patches.dtype)
    maps = affinity.smooth(cosines, alike).clamp(min=0)
    return maps / maps.amax(-2, keepdim=True).clamp(min=1e-6)


def top_mean(scores: Tensor, share: float) -> Tensor:
    """[..., N, K] -> [..., K]"""
    return scores.topk(max(1, round(share * scores.shape[-2])), dim=-2, sorted=False).values.mean(-2)


@torch.no_grad()
def fit_prototypes(examples: Examples, classes: int, giveaways: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Unit vectors [words, D]. `giveaways(patches, words)` scores [B, N, K] the patches that give a word away."""
    has_negatives = (examples.labels == ABSENT).sum(0) >= FEWEST_NEGATIVES
    zeros, width = examples.mean.new_zeros, len(examples.mean)
    seeding = _Seeding(giveaways, has_negatives, zeros(len(examples.patches), 1), zeros(len(examples), 1, width))
    sums = zeros(len(has_negatives), width)
    for batch in examples.labelled("prototypes", torch.ones_like(has_negatives)):
        seeding.look(batch)
        batch.add(sums, _seeded_mean(seeding.seeds(batch), batch.patches) - seeding.borders[batch.photos])
    sums[:classes] = _whole_objects(examples, seeding, _without_companions(examples, seeding, sums[:classes]))
    return F.normalize(sums, dim=1)


def _without_companions(examples: Examples, seeding: _Seeding, sums: Tensor) -> Tensor:
    """Moves each class's seeds off what a commoner class covers, or a thing that is held is taken for its holder."""
    counts, before, sums = (examples.labels == PRESENT).sum(0), F.normalize(sums, dim=1), sums.clone()
    for batch in examples.labelled("companions", sums.new_ones(len(sums)) > 0, fewest=2):
        covered = _ramp(prototype_maps(before[batch.words], batch.patches, batch.alike), 0.4, 0.65)
        own = counts[batch.words]
        is_commoner = own[:, None, None] > COMMONER_BY * own[:, None, :, None]
        seeds, free = seeding.seeds(batch), 1 - EXPLAINED * (covered[:, :, None] * is_commoner).amax(3)
        batch.add(sums, _seeded_mean(seeds * free, batch.patches) - _seeded_mean(seeds, batch.patches))
    return F.normalize(sums, dim=1)


def _whole_objects(examples: Examples, seeding: _Seeding, prototypes: Tensor) -> Tensor:
    """Grows a vague prototype, as from a mark to its package, if that ends in a crisp outline.

    Growing into the surroundings does not.
    """

    def grow(current: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The prototypes of all that the current maps reach, and how vague those maps are."""
        sums, vague, photos = torch.zeros_like(current), *current.new_zeros(2, len(current), 1)
        for batch in examples.labelled("outlines", chosen):
            maps = prototype_maps(current[batch.words], batch.patches, batch.alike)
            seeds = _ramp(maps, 0.25, 0.5) * _ramp(seeding.stands_out[batch.rows], 0.3, 0.6) * batch.in_boxes
            batch.add(sums, _seeded_mean(seeds, batch.patches) - seeding.borders[batch.photos])
            shares = (((maps > 0.25) & (maps < 0.65)).sum(1) / (maps > 0.25).sum(1).clamp(min=1))[..., None]
            batch.add(vague, shares)
            batch.add(photos, torch.ones_like(shares))
        return F.normalize(sums, dim=1), (vague / photos.clamp(min=1))[:, 0]

    once, before = grow(prototypes, prototypes.new_ones(len(prototypes)) > 0)
    is_vague = before > VAGUE_ABOVE
    twice, _ = grow(once, is_vague)
    _, after = grow(twice, is_vague)
    return torch.where((is_vague & (after < (before / 2).clamp(max=CRISP_BELOW)))[:, None], twice, prototypes)


def _seeded_mean(seeds: Tensor, patches: Tensor) -> Tensor:
    """[B, K, D] from weights [B, N, K]."""
    return (seeds / seeds.sum(1, keepdim=True).clamp(min=1e-6)).mT @ patches.float()


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def _to_unit_range(maps: Tensor) -> Tensor:
    maps = maps - maps.amin(1, keepdim=True)
    return maps / maps.amax(1, keepdim=True).clamp(min=1e-6)


def _border(rows: int, columns: int, device: torch.device) -> Tensor:
    """The indices of the outermost cells."""
    cells = torch.arange(rows * columns, device=device).view(rows, columns)
    return torch.cat([cells[0], cells[1:-1, 0], cells[1:-1, -1], cells[-1]])

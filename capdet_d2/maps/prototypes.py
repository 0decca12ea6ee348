"""Finds each word's prototype: the direction from a photo's border to the word's object, in feature space."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.labels import ABSENT, PRESENT
from capdet_d2.maps import affinity
from capdet_d2.maps.examples import Examples

SEED_POWER = 6.0
FEWEST_NEGATIVES = 5
COMMONER_BY = 2
EXPLAINED = 0.95  # Less than all, because one class may be a kind of another.
VAGUE_ABOVE, CRISP_BELOW = 0.5, 0.33  # Shares of a map's cells that are neither clearly in nor out.


class _Notes(NamedTuple):
    """What the first look at a photo leaves for the later ones."""

    seeds: Tensor  # [N, the classes present]
    stands_out: Tensor  # [N, 1]
    border: Tensor  # [D]


def prototype_maps(prototypes: Tensor, patches: Tensor, alike: Tensor) -> Tensor:
    """[..., N, K] from unit `prototypes` [K, D]. Each map peaks at 1."""
    cosines = F.normalize(patches, dim=-1) @ prototypes.T.to(patches.dtype)
    maps = affinity.smooth(cosines, alike).clamp(min=0)
    return maps / maps.amax(-2, keepdim=True).clamp(min=1e-6)


def top_mean(scores: Tensor, share: float) -> Tensor:
    """[..., N, K] -> [..., K]"""
    return scores.topk(max(1, round(share * scores.shape[-2])), dim=-2, sorted=False).values.mean(-2)


@torch.no_grad()
def fit_prototypes(examples: Examples, classes: int, giveaways: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Unit vectors [words, D]. `giveaways(patches, words)` scores the patches that give a word away."""
    has_negatives = (examples.labels == ABSENT).sum(0) >= FEWEST_NEGATIVES
    sums = torch.zeros(len(has_negatives), len(examples.mean), device=examples.device)
    notes = {}
    for index, patches, alike, words in examples.labelled("prototypes", torch.ones_like(has_negatives)):
        border = _border(*examples.shapes[index]).to(patches.device)
        unit = F.normalize(patches, dim=-1)
        stands_out = _to_unit_range(-affinity.smooth(top_mean(unit[border] @ unit.T, 0.25)[:, None], alike))
        gives_away = _to_unit_range(affinity.smooth(giveaways(patches, words), alike))
        seeds = torch.where(has_negatives[words], (gives_away * stands_out).sqrt(), stands_out) ** SEED_POWER
        seeds, is_class = seeds * examples.in_boxes(index, words), words < classes
        notes[index] = _Notes(seeds[:, is_class], stands_out, patches[border].float().mean(0))
        sums[words] += _seeded_mean(seeds, patches) - notes[index].border
    sums[:classes] = _whole_objects(examples, notes, _without_companions(examples, notes, sums[:classes]))
    return F.normalize(sums, dim=1)


def _without_companions(examples: Examples, notes: dict[int, _Notes], sums: Tensor) -> Tensor:
    """Moves each class's seeds off what a commoner class covers, or a thing that is held is taken for its holder."""
    counts, before, sums = (examples.labels == PRESENT).sum(0), F.normalize(sums, dim=1), sums.clone()
    for index, patches, alike, present in examples.labelled("companions", sums.new_ones(len(sums)) > 0, fewest=2):
        covered = _ramp(prototype_maps(before[present], patches, alike), 0.4, 0.65)
        is_commoner = counts[present] > COMMONER_BY * counts[present, None]
        seeds, free = notes[index].seeds, 1 - EXPLAINED * (covered[:, None] * is_commoner).amax(2)
        sums[present] += _seeded_mean(seeds * free, patches) - _seeded_mean(seeds, patches)
    return F.normalize(sums, dim=1)


def _whole_objects(examples: Examples, notes: dict[int, _Notes], prototypes: Tensor) -> Tensor:
    """Grows a vague prototype, as from a mark to its package, if that ends in a crisp outline.

    Growing into the surroundings does not.
    """

    def grow(current: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The prototypes of all that the current maps reach, and how vague those maps are."""
        sums, vague, photos = torch.zeros_like(current), *current.new_zeros(2, len(current))
        for index, patches, alike, present in examples.labelled("outlines", chosen):
            maps, own = prototype_maps(current[present], patches, alike), notes[index]
            seeds = _ramp(maps, 0.25, 0.5) * _ramp(own.stands_out, 0.3, 0.6) * examples.in_boxes(index, present)
            sums[present] += _seeded_mean(seeds, patches) - own.border
            vague[present] += ((maps > 0.25) & (maps < 0.65)).sum(0) / (maps > 0.25).sum(0).clamp(min=1)
            photos[present] += 1
        return F.normalize(sums, dim=1), vague / photos.clamp(min=1)

    once, before = grow(prototypes, prototypes.new_ones(len(prototypes)) > 0)
    is_vague = before > VAGUE_ABOVE
    twice, _ = grow(once, is_vague)
    _, after = grow(twice, is_vague)
    return torch.where((is_vague & (after < (before / 2).clamp(max=CRISP_BELOW)))[:, None], twice, prototypes)


def _seeded_mean(seeds: Tensor, patches: Tensor) -> Tensor:
    """[K, D] from weights [N, K]."""
    return (seeds / seeds.sum(0).clamp(min=1e-6)).T @ patches.float()


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def _to_unit_range(maps: Tensor) -> Tensor:
    maps = maps - maps.amin(0)
    return maps / maps.amax(0).clamp(min=1e-6)


def _border(rows: int, columns: int) -> Tensor:
    return F.pad(torch.zeros(rows - 2, columns - 2, dtype=torch.bool), (1, 1, 1, 1), value=True).flatten()

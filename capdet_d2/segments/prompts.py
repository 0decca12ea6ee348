"""Where to ask the segmenter: within the maps, at whatever stands out, and in the maps' own boxes."""

import torch
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.encoders.vision import Parts
from capdet_d2.segments.segmenter import Outlines, Segmenter
from capdet_d2.storage.records import Record

ROUND = 8  # Points are asked in rounds, so that later ones go where nothing has been found yet.
FEWEST_ROUNDS, USUAL_ROUNDS = 2, 4
ODD_POINTS, MOST_BOXES = 16, 6
SIDE = 56  # Points within the maps lie on a grid this fine.
INSIDE_ABOVE, SURE_ABOVE = 0.35, 0.6
FAR = 12.0  # In steps of that grid. Points further apart than this do not repel each other.
SMALL = 0.02  # Of the photo's area.


def ask(segmenter: Segmenter, embedding: Record, maps: Tensor, boxes: Tensor, parts: Parts, most: int) -> Outlines:
    """`maps` [K, rows, columns] are of the photo's classes, and `boxes` their objects, best first, in shares.

    It asks at most `most` points within the maps, and that many only in a crowd.
    """
    relative = (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-6)).amax(0)
    answers = _within(segmenter, embedding, relative, max(most // ROUND, 1))
    answers.append(segmenter.outline(embedding, odd_points(parts, relative), boxes[:MOST_BOXES]))
    return Outlines(*map(torch.cat, zip(*answers, strict=True)))


def _within(segmenter: Segmenter, embedding: Record, relative: Tensor, rounds: int) -> list[Outlines]:
    wanted = F.interpolate(relative[None, None], (SIDE, SIDE), mode="bilinear").flatten()
    wanted = wanted**2 * (wanted > INSIDE_ABOVE)
    places = torch.cartesian_prod(*[torch.arange(SIDE).to(wanted)] * 2).flip(1) + 0.5
    distance, covered, answers = torch.full_like(wanted, FAR), torch.zeros_like(wanted), []
    for done in range(1, rounds + 1):
        chosen = []
        for _ in range(ROUND):
            chosen.append((distance.sqrt() * wanted * (1 - 0.8 * covered)).argmax())
            distance = distance.minimum((places - places[chosen[-1]]).norm(dim=1))
        points = torch.stack(chosen)
        answers.append(segmenter.outline(embedding, places[points] / SIDE, places.new_zeros(0, 4)))
        masks, is_sure = _smallest_sure(answers[-1])
        small_finds = (is_sure & (masks.mean((1, 2)) < SMALL) & (covered[points] == 0)).sum()
        found = F.max_pool2d(F.adaptive_max_pool2d(masks.amax(0)[None], 2 * SIDE), 4, 2, 1)
        covered = covered.maximum(found.flatten())
        is_explained = (distance.sqrt() * wanted * (1 - covered)).max() < 0.5
        if (done >= FEWEST_ROUNDS and is_explained) or (done >= USUAL_ROUNDS and small_finds < ROUND * 0.6):
            break
    return answers


def _smallest_sure(outlines: Outlines) -> tuple[Tensor, Tensor]:
    """Each prompt's smallest mask that the segmenter is sure of, empty if there is none, and whether there is one."""
    is_sure = outlines.quality >= SURE_ABOVE
    masks = ((outlines.logits > 0) & is_sure[..., None, None]).float()
    smallest = masks.sum((2, 3)).masked_fill(~is_sure, torch.inf).argmin(1)
    return masks[torch.arange(len(masks)), smallest], is_sure.any(1)


def odd_points(parts: Parts, relative: Tensor) -> Tensor:
    """[P, 2] in shares of the photo: the cells least like those around them, such as a car on a mapped street."""
    features = torch.cat([parts.patches, parts.middle[..., -parts.patches.shape[-1] :]], dim=-1).float()
    unit = F.normalize(features - features.mean((0, 1)), dim=-1).permute(2, 0, 1)[None]

    def ring(planes: Tensor) -> Tensor:
        outer, inner = (F.avg_pool2d(planes, side, 1, side // 2, divisor_override=1) for side in (5, 3))
        return outer - inner

    oddness = 1 - (unit * ring(unit)).sum(1, keepdim=True) / ring(torch.ones_like(unit[:, :1])).clamp(min=1)
    near_map = F.max_pool2d(F.adaptive_avg_pool2d(relative[None, None], (unit.shape[2], unit.shape[3])), 3, 1, 1)
    fine = F.interpolate(oddness * (0.5 + near_map).sqrt(), scale_factor=3, mode="bicubic")
    peaks = (fine * (fine == F.max_pool2d(fine, 9, 1, 4))).flatten().topk(ODD_POINTS).indices
    height, width = fine.shape[2:]
    return (torch.stack([peaks % width, peaks // width], dim=1) + 0.5) / fine.new_tensor([width, height])

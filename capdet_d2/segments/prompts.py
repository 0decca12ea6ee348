"""Where to ask the segmenter: within the maps, at whatever stands out, and in the maps' own boxes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from capdet_d2.boxes.geometry import cell_centres
from capdet_d2.encoders.vision import Parts
from capdet_d2.segments.segmenter import Embedded, Outlines, Segmenter

ROUND = 8  # Points are asked in rounds, so that later ones go where nothing has been found yet.
FEWEST_ROUNDS, USUAL_ROUNDS = 2, 4
ODD_POINTS, MOST_BOXES = 16, 6
SIDE = 56  # Points within the maps lie on a grid this fine.
INSIDE_ABOVE, SURE_ABOVE = 0.35, 0.6
FAR = 12.0  # In steps of that grid. Points further apart than this do not repel each other.
SMALL = 0.02  # Of the photo's area.


class Questions(NamedTuple):
    """What can be told of a photo's prompts before the segmenter has answered any."""

    wanted: Tensor  # [SIDE * SIDE]: how much each point deserves to be asked
    points: Tensor  # [ODD_POINTS, 2] in shares
    boxes: Tensor  # [at most MOST_BOXES, 4] in shares

    @classmethod
    def of(cls, maps: Tensor, boxes: Tensor, parts: Parts) -> "Questions":
        """`maps` [K, rows, columns] are of the photo's classes, and `boxes` their objects, best first."""
        relative = (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-6)).amax(0)
        wanted = F.interpolate(relative[None, None], (SIDE, SIDE), mode="bilinear").flatten()
        return cls(wanted**2 * (wanted > INSIDE_ABOVE), odd_points(parts, relative), boxes[:MOST_BOXES])


def ask(segmenter: Segmenter, photos: Embedded, questions: Sequence[Questions], most: int) -> Iterator[Outlines]:
    """Each photo's answers. It is asked at most `most` points within its maps, and that many only in a crowd."""
    fields = zip(*questions, strict=True)
    wanted, points, boxes = (pad_sequence(list(field), batch_first=True).to(segmenter.device) for field in fields)
    answers = _within(segmenter, photos, wanted, max(most // ROUND, 1))
    others = [segmenter.outline(photos, prompts) for prompts in (points, boxes) if prompts.shape[1]]
    logits, quality = (torch.cat(field, dim=1) for field in zip(*others, strict=True))
    for number, own in enumerate(questions):
        count = len(own.points) + len(own.boxes)
        yield Outlines(
            *map(torch.cat, zip(*answers[number], (logits[number, :count], quality[number, :count]), strict=True))
        )


def _within(segmenter: Segmenter, photos: Embedded, wanted: Tensor, rounds: int) -> list[list[Outlines]]:
    """Each photo's answers, round by round. A photo leaves the batch once its maps are explained."""
    places = cell_centres(SIDE, SIDE, wanted)
    distance, covered = torch.full_like(wanted, FAR), torch.zeros_like(wanted)
    answers: list[list[Outlines]] = [[] for _ in wanted]
    asking = answers
    for done in range(1, rounds + 1):
        chosen = []
        for _ in range(ROUND):
            chosen.append((distance.sqrt() * wanted * (1 - 0.8 * covered)).argmax(1))
            distance = distance.minimum((places - places[chosen[-1], None]).norm(dim=2))
        points = torch.stack(chosen, dim=1)
        outlines = segmenter.outline(photos, places[points] / SIDE)
        for own, *answer in zip(asking, *outlines, strict=True):
            own.append(Outlines(*answer))
        masks, is_sure = _smallest_sure(outlines)
        small_finds = (is_sure & (masks.mean((2, 3)) < SMALL) & (covered.gather(1, points) == 0)).sum(1)
        found = F.max_pool2d(F.adaptive_max_pool2d(masks.amax(1, keepdim=True), 2 * SIDE), 4, 2, 1)
        covered = covered.maximum(found.flatten(1))
        is_explained = (distance.sqrt() * wanted * (1 - covered)).amax(1) < 0.5
        stops = ((done >= FEWEST_ROUNDS) & is_explained) | ((done >= USUAL_ROUNDS) & (small_finds < ROUND * 0.6))
        left = (~stops).nonzero()[:, 0]
        if not len(left):
            break
        if len(left) < len(asking):
            asking, photos = [asking[row] for row in left.tolist()], Embedded(*(level[left] for level in photos))
            wanted, distance, covered = wanted[left], distance[left], covered[left]
    return answers


def _smallest_sure(outlines: Outlines) -> tuple[Tensor, Tensor]:
    """Each prompt's smallest mask that the segmenter is sure of, empty if there is none, and whether there is one."""
    is_sure = outlines.quality >= SURE_ABOVE
    masks = ((outlines.logits > 0) & is_sure[..., None, None]).float()
    smallest = masks.sum((3, 4)).masked_fill(~is_sure, torch.inf).argmin(2)
    places = smallest[..., None, None, None].expand(-1, -1, -1, *masks.shape[3:])
    return masks.gather(2, places)[:, :, 0], is_sure.any(2)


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

import torch
from torch.nn import functional as F

from capdet_d2.labels import ABSENT, PRESENT
from capdet_d2.segments.distinct import shared_areas
from capdet_d2.segments.judge import Judge
from capdet_d2.segments.ranking import Described

KINDS = F.normalize(torch.randn(5, 32, generator=torch.Generator().manual_seed(0)))
FIRST = torch.tensor([0])


def photo(*segments):
    """Each segment is its kind, its xyxy box among 16 cells, its solidity and how well it fits the map."""
    kinds, boxes, solidity, fit = map(torch.tensor, zip(*segments, strict=True))
    masks = torch.zeros(len(boxes), 16, 16, dtype=torch.bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes.tolist(), strict=True):
        mask[top:bottom, left:right] = True
    looks, areas = F.normalize(KINDS[kinds] + 0.03 * torch.randn(len(kinds), 32)), masks.float().mean((1, 2))
    shapes = torch.stack([areas.log() / 2, torch.zeros_like(areas)], dim=1)
    votes = torch.ones_like(areas)
    return Described(boxes / 16, shared_areas(masks), solidity, votes, areas, looks, looks, shapes, fit[:, None])


def test_a_segment_gives_way_to_a_better_one_that_holds_it_or_lies_in_it():
    own = photo((0, (0, 0, 8, 8), 1.0, 1.0), (0, (0, 0, 4, 4), 1.0, 1.0), (0, (8, 8, 12, 12), 1.0, 1.0))
    scores = torch.tensor([[0.75, 0.25], [0.5, 0.5], [0.25, 0.125]])
    assert own.choose(scores).tolist() == [[0.75, 0], [0, 0.5], [0.25, 0.125]]


def test_the_thing_that_only_a_class_s_photos_have_beats_the_street_that_its_map_covers():
    torch.manual_seed(0)
    street, car, bush = (0, (0, 0, 16, 8), 0.5, 0.5), (1, (2, 10, 6, 14), 0.9, 0.1), (2, (10, 10, 14, 14), 0.9, 0.1)
    photos = [photo(street, car, bush) if number % 2 else photo(street, bush) for number in range(20)]
    labels = torch.tensor([[ABSENT, PRESENT], [PRESENT, ABSENT]]).repeat(10, 1)
    assert photos[1].scores(photos[1].fit).argmax() == 0
    assert Judge.fit(photos, range(20), labels).scores(photos[1], 1, FIRST).argmax() == 1


def test_a_photo_takes_the_level_that_its_class_s_other_photos_chose():
    torch.manual_seed(0)
    usual = [photo((3, (0, 0, 12, 12), 0.9, 1.0), (4, (0, 0, 6, 6), 0.6, 1.0)) for _ in range(14)]
    odd = photo((3, (0, 0, 12, 12), 0.4, 1.0), (4, (0, 0, 6, 6), 0.9, 1.0))
    assert odd.scores(odd.fit).argmax() == 1
    assert Judge.fit([*usual, odd], range(15), torch.full((15, 1), PRESENT)).scores(odd, 14, FIRST).argmax() == 0

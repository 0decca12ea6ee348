import pytest
import torch

from capdet_d2.boxes.regions import region_boxes
from capdet_d2.maps.affinity import nearness


@pytest.mark.parametrize("seed", range(5))
def test_a_patch_of_its_own_kind_is_among_the_first_regions(seed):
    torch.manual_seed(seed)
    top, left = torch.randint(1, 6, (2,)).tolist()
    patches = torch.randn(32) + 0.2 * torch.randn(12, 16, 32)
    patches[top : top + 4, left : left + 5] += 2 * torch.randn(32)
    boxes = region_boxes(patches, nearness(patches), 30)
    assert len(boxes.unique(dim=0)) == len(boxes) == 30
    assert [left, top, left + 5, top + 4] in (boxes[:10] * torch.tensor([16, 12] * 2)).round().tolist()


def test_a_blank_photo_gives_boxes_inside_it():
    boxes = region_boxes(torch.zeros(2, 2, 8), torch.zeros(4, 4), 300)
    assert [0, 0, 1, 1] in boxes.round(decimals=1).tolist()
    assert ((boxes >= 0) & (boxes <= 1)).all()


def test_touching_things_of_one_kind_are_told_apart_by_attention():
    owner = torch.zeros(12, 16)
    owner[3:9, 2:5], owner[3:9, 5:13] = 1, 2
    patches = torch.nn.functional.one_hot((owner > 0).long()).float()
    boxes = region_boxes(patches, torch.where(owner.view(-1, 1) == owner.flatten(), 0.0, -6), 20)
    found = (boxes * torch.tensor([16, 12] * 2)).round().tolist()
    assert all(box in found for box in ([2, 3, 5, 9], [5, 3, 13, 9], [2, 3, 13, 9]))

import pytest
import torch

from capdet_d2.boxes.regions import region_boxes


@pytest.mark.parametrize("seed", range(5))
def test_a_patch_of_its_own_kind_is_among_the_first_regions(seed):
    torch.manual_seed(seed)
    top, left = torch.randint(1, 6, (2,)).tolist()
    patches = torch.randn(32) + 0.2 * torch.randn(12, 16, 32)
    patches[top : top + 4, left : left + 5] += 2 * torch.randn(32)
    boxes = region_boxes(patches, 30)
    assert len(boxes.unique(dim=0)) == len(boxes) == 30
    assert [left, top, left + 5, top + 4] in (boxes[:3] * torch.tensor([16, 12] * 2)).round().tolist()


def test_a_blank_photo_gives_boxes_inside_it():
    boxes = region_boxes(torch.zeros(2, 2, 8), 300)
    assert [0, 0, 1, 1] in boxes.tolist()
    assert ((boxes >= 0) & (boxes <= 1)).all()

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from capdet_d2 import CapdetError
from capdet_d2.boxes.selection import Candidates, View, select_boxes
from capdet_d2.config_files import load_config

FIRST, SECOND = [0.1, 0.1, 0.4, 0.5], [0.6, 0.5, 0.9, 0.9]
# Background, a part of the first object, the second, a near copy of it, and the first.
BOXES = torch.tensor([[0.6, 0.1, 0.9, 0.3], [0.2, 0.2, 0.3, 0.3], SECOND, [0.6, 0.5, 0.9, 0.97], FIRST])


@pytest.fixture
def view():
    maps, photo = torch.zeros(2, 20, 20), np.zeros((100, 200, 3), np.uint8)
    maps[1, 2:10, 2:8], maps[0, 10:18, 12:18] = 1.0, 0.5
    maps[1, 4:6, 4:6] = 1.2
    photo[10:50, 20:80] = photo[50:90, 120:180] = 255
    return View("a.jpg", Image.fromarray(photo).copy, (400, 200), None, maps)


def settings(**changes):
    boxes = load_config("paper").CAPDET.BOXES
    boxes.update(changes)
    return boxes


@pytest.mark.parametrize(
    ("criterion", "rows", "columns"),
    [
        ("edge_gradient", [4, 2], [1, 0]),
        ("inside_minus_outside", [4, 2], [1, 0]),
        ("mean_activation", [1, 4], [1, 1]),
        ("proposal_order", [2, 1], [0, 1]),
    ],
)
def test_the_best_class_scores_a_box_then_nms_and_top_k(view, criterion, rows, columns):
    candidates = Candidates(BOXES, torch.tensor([-5.0, -2, -1, -3, -4]))
    found = select_boxes(view, settings(CRITERION=criterion, TOP_K=2, MARGIN=0.1), candidates)
    assert torch.equal(found.boxes, BOXES[rows])
    assert found.columns.tolist() == columns


@pytest.mark.parametrize(
    "changes", [{}, {"MAP_EDGE_WEIGHT": 0.5}, {"MAP_EDGE_WEIGHT": 1.0}, {"PROPOSALS": "selective_search"}]
)
def test_each_source_leads_to_both_objects(view, changes):
    found = select_boxes(view, settings(TOP_K=2, MARGIN=0.1, **changes))
    assert box_iou(found.boxes, torch.tensor([FIRST, SECOND])).diagonal().min() > 0.7


def test_a_proposal_file_is_in_the_photos_true_pixels(view, tmp_path):
    path = tmp_path / "proposals.json"
    own = settings(PROPOSALS="proposal_file", PROPOSAL_FILE=str(path))
    with pytest.raises(CapdetError, match="PROPOSAL_FILE"):
        select_boxes(view, own)
    path.write_text(json.dumps([{"file_name": "a.jpg", "bbox": [40, 20, 120, 80]}]))
    torch.testing.assert_close(select_boxes(view, own).boxes, torch.tensor([FIRST]))
    with pytest.raises(CapdetError, match=r"no proposals for b\.jpg"):
        select_boxes(replace(view, file_name="b.jpg"), own)

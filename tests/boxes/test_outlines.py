import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from scipy.ndimage import binary_fill_holes, gaussian_filter

from capdet_d2.boxes.outlines import polygons
from capdet_d2.pipeline.annotations import pseudo_annotations


@pytest.mark.parametrize("seed", range(5))
def test_polygons_cover_their_mask_when_pycocotools_draws_them(seed):
    mask = gaussian_filter(np.random.default_rng(seed).normal(size=(48, 48)), 6) > 0
    outlines = polygons(mask.astype(float), [10, 20, 96, 48])
    drawn = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(outlines, 80, 120)))[20:68, 10:106]
    assert (drawn == binary_fill_holes(mask).repeat(2, 1)).mean() > 0.96


def test_weak_and_nested_pseudo_boxes_are_only_alternatives():
    boxes = torch.tensor([[0, 0, 0.5, 1], [0, 0, 0.5, 0.4], [0.5, 0, 1, 1], [0.5, 0, 1, 0.3], [0.6, 0.6, 1, 1]])
    found = {
        "boxes": boxes,
        "scores": torch.tensor([0.8, 0.7, 0.6, 0.3, 0.2]),
        "classes": torch.tensor([0, 0, 0, 1, 1]),
    }
    annotations = pseudo_annotations(found, (200, 100), sure_above=0.5)
    assert [box["iscrowd"] for box in annotations] == [0, 1, 0, 0, 1]
    assert [box["weight"] for box in annotations] == pytest.approx([1, 49 / 64, 36 / 64, 1, 4 / 9])
    assert annotations[2]["bbox"] == [100, 0, 100, 100]
    assert not any(box["iscrowd"] for box in pseudo_annotations(found, (200, 100), sure_above=0))


def test_scores_below_zero_leave_each_class_its_best_box():
    boxes = torch.tensor([[0, 0, 0.4, 1], [0.5, 0, 1, 1]]).repeat(2, 1)
    found = {"boxes": boxes, "scores": torch.tensor([0.3, -0.1, -0.2, -0.9]), "classes": torch.tensor([0, 0, 1, 1])}
    assert [box["weight"] for box in pseudo_annotations(found, (9, 9), sure_above=0.5)] == [1, 0, 1, 0]

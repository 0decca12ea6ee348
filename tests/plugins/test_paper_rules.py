"""The steps between the paper's equations, each against plain loops."""

import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from torchvision.ops import box_iou

from capdet_d2.boxes.criteria import edge_gradient
from capdet_d2.boxes.selection import Candidates, View, select_boxes
from capdet_d2.config_files import load_config
from capdet_d2.modeling import FactorizedOutputLayers
from capdet_d2.modeling.mil import mil_loss


def random_shares(count):
    return torch.rand(count, 2, 2).sort(1).values.flatten(1)


def slow_nms(boxes, scores, threshold):
    kept = []
    for index in sorted(range(len(boxes)), key=lambda index: -scores[index]):
        if all(box_iou(boxes[[index]], boxes[[other]]) <= threshold for other in kept):
            kept.append(index)
    return kept


@pytest.fixture
def predictor():
    torch.manual_seed(0)
    return FactorizedOutputLayers(load_config("paper", ["MODEL.ROI_HEADS.NUM_CLASSES", 4]), ShapeSpec(channels=1))


@pytest.mark.parametrize("seed", range(3))
def test_equation_9_takes_the_best_class_then_nms_and_the_top_k(seed):
    torch.manual_seed(seed)
    maps, boxes, settings = torch.randn(4, 10, 10), random_shares(60), load_config("paper").CAPDET.BOXES
    settings.TOP_K = 25
    rows = edge_gradient(maps, 10 * boxes, margin=0.02, beta=0.005, smoothing=32).tolist()
    kept = slow_nms(boxes, [max(row) for row in rows], settings.NMS_THRESH)[:25]
    found = select_boxes(View("", None, (1, 1), None, maps), settings, Candidates.in_order(boxes))
    assert torch.equal(found.boxes, boxes[kept])
    assert found.columns.tolist() == [rows[index].index(max(rows[index])) for index in kept]


def test_the_bag_is_the_matched_boxes_and_the_labels_are_the_captions(predictor):
    logits, boxes, labels = torch.randn(6, 5), Boxes(100 * random_shares(6)), torch.tensor([0, 1, 0, 1])
    classes = torch.tensor([0, 4, 2, 4, 4, 0])  # 4 is the background.
    fields = {"proposal_boxes": boxes, "gt_classes": classes, "gt_photo_labels": labels.expand(6, -1)}
    losses = predictor.losses((logits, torch.zeros(6, 4)), [Instances((100, 100), **fields)])
    assert set(losses) == {"loss_objectness", "loss_box_reg", "loss_mil"}
    torch.testing.assert_close(losses["loss_mil"], mil_loss(logits[[0, 2, 5], :4], labels))


def test_a_box_is_found_as_each_of_its_likely_classes(predictor):
    proposals = Instances((100, 100), proposal_boxes=Boxes(torch.tensor([[10.0, 10, 50, 50]])))
    logits = torch.tensor([[0.7, 1e-6, 0.3, 1e-6, 1.0]]).log()  # An objectness of 0.5.
    (found,), _ = predictor.inference((logits, torch.zeros(1, 4)), [proposals])
    assert found.pred_classes.tolist() == [0, 2]
    assert found.scores.tolist() == pytest.approx([0.35, 0.15], abs=1e-4)


def test_detections_are_suppressed_by_objectness_across_classes(predictor):
    predictor.nms_by_objectness = True
    logits, boxes = torch.randn(60, 5), 100 * random_shares(60)
    proposals = Instances((100, 100), proposal_boxes=Boxes(boxes))
    (found,), _ = predictor.inference((logits, torch.zeros(60, 4)), [proposals])
    kept = slow_nms(boxes, logits[:, 4].tolist(), predictor.test_nms_thresh)
    assert len(kept) < 60
    torch.testing.assert_close(found.pred_boxes.tensor, boxes[kept])
    assert found.pred_classes.tolist() == logits[kept, :4].argmax(1).tolist()

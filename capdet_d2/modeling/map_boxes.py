"""Joins the head's detections with the objects that the maps show.

Without a segmenter to teach it, a head learns outlines less well than the maps show them. It finds what they miss.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from detectron2.layers import batched_nms
from detectron2.modeling import FastRCNNOutputLayers
from detectron2.structures import Boxes, Instances
from torch import Tensor

from capdet_d2.boxes.instances import Outlining, find_instances
from capdet_d2.encoders.vision import CELL


class MapBoxes(NamedTuple):
    """`CAPDET.HEAD` explains the fields."""

    share: float = 0.0
    most_classes: int = 12
    least_presence: float = 0.15
    outlining: Outlining = Outlining()


def with_map_boxes(
    found: Instances,
    maps: Tensor,
    presence: Tensor,
    binding: Tensor,
    settings: MapBoxes,
    predictor: FastRCNNOutputLayers,
    review: Callable[[Tensor], tuple[Tensor, Tensor]],
) -> Instances:
    """One photo's detections. `review(boxes)` gives the head's correction of each box, and its objectness.

    At a `share` of 0.75, the head has a quarter of the say on the maps' boxes, and its own count a third as much.
    """
    share, presence = settings.share, presence.flatten().float()
    best, classes = presence.topk(min(settings.most_classes, predictor.num_classes))
    classes = classes[best >= best[0].clamp(max=settings.least_presence)]
    shown = find_instances(maps[classes], binding.flatten(1), settings.outlining)
    classes, (corrected, objectness) = classes[shown.columns], review(shown.boxes * CELL)
    boxes = Boxes(torch.cat([share * shown.boxes * CELL + (1 - share) * corrected, found.pred_boxes.tensor]))
    boxes.clip(found.image_size)
    scores = shown.scores * presence[classes] * objectness ** (1 - share)
    scores = torch.cat([share * scores, (1 - share) * found.scores]) / max(share, 1 - share)
    classes = torch.cat([classes, found.pred_classes])
    kept = batched_nms(boxes.tensor, scores, classes, predictor.test_nms_thresh)[: predictor.test_topk_per_image]
    kept = kept[scores[kept] > predictor.test_score_thresh]
    return Instances(found.image_size, pred_boxes=boxes[kept], scores=scores[kept], pred_classes=classes[kept])

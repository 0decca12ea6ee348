"""Joins the head's detections with the objects that the maps show.

The maps' outlines fit better than a head learns to from a few thousand pseudo boxes. The head finds what they miss.
"""

from collections.abc import Callable

import torch
from detectron2.layers import batched_nms
from detectron2.modeling import FastRCNNOutputLayers
from detectron2.structures import Boxes, Instances
from torch import Tensor

from capdet_d2.boxes.instances import find_instances
from capdet_d2.encoders.vision import CELL

MOST_CLASSES = 12
LEAST_PRESENCE = 0.15
DOUBT = 0.3  # As a share of the cost below which a region is cut.
# Shares of a map's peak at which it is outlined, with their weights. The high ones shed a small object's surroundings.
# Averaging the three boxes instead would shrink large objects.
LEVELS = ((0.5, 1.0), (0.65, 0.8), (0.8, 0.4))


def with_map_boxes(
    found: Instances,
    maps: Tensor,
    presence: Tensor,
    binding: Tensor,
    share: float,
    cut_below: float,
    predictor: FastRCNNOutputLayers,
    review: Callable[[Tensor], tuple[Tensor, Tensor]],
) -> Instances:
    """One photo's detections. `review(boxes)` gives the head's correction of each box, and its objectness.

    At a `share` of 0.75, the head has a quarter of the say on the maps' boxes, and its own count a third as much.
    """
    presence = presence.flatten().float()
    best, classes = presence.topk(min(MOST_CLASSES, predictor.num_classes))
    classes = classes[best >= best[0].clamp(max=LEAST_PRESENCE)]
    shown = find_instances(maps[classes], binding.flatten(1), cut_below, DOUBT * cut_below, LEVELS)
    classes, (corrected, objectness) = classes[shown.columns], review(shown.boxes * CELL)
    boxes = Boxes(torch.cat([share * shown.boxes * CELL + (1 - share) * corrected, found.pred_boxes.tensor]))
    boxes.clip(found.image_size)
    scores = shown.scores * presence[classes] * objectness ** (1 - share)
    scores = torch.cat([share * scores, (1 - share) * found.scores]) / max(share, 1 - share)
    classes = torch.cat([classes, found.pred_classes])
    kept = batched_nms(boxes.tensor, scores, classes, predictor.test_nms_thresh)[: predictor.test_topk_per_image]
    kept = kept[scores[kept] > predictor.test_score_thresh]
    return Instances(found.image_size, pred_boxes=boxes[kept], scores=scores[kept], pred_classes=classes[kept])

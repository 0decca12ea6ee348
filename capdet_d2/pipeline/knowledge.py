"""What the user knows of a photo, set against its pseudo boxes. Both are Detectron2's annotations."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from capdet_d2.boxes.geometry import iou, nested
from capdet_d2.evaluation.matching import MATCH_IOU, match_boxes
from capdet_d2.labels import IGNORED
from capdet_d2.pipeline.annotations import NESTED_ABOVE, corners, is_alternative, same_class

Dict = dict[str, Any]
FEWEST_TO_OVERRULE = 3  # Real boxes of a class. Fewer could not teach it alone.
TRUSTED_FROM = 0.6  # The F1 of a class's pseudo boxes against its real ones.
BENEFIT_OF_DOUBT = 1  # Right boxes that every class starts with. One odd photo in three must not overrule it.


class Knowledge(NamedTuple):
    """For the classes in `checked`, the `real` boxes are all that there is."""

    real: Sequence[Dict] = ()
    rejected: Sequence[Dict] = ()
    checked: Sequence[int] = ()

    def applied_to(self, fields: Dict) -> Dict:
        """`fields` has a photo's pseudo "annotations" and its labels. Only what the user left open stays."""
        if not any(self):
            return fields
        annotations = [*self.real, *compress(fields["annotations"], self.allows(fields["annotations"]))]
        present = {*fields["present"]}.difference(self.checked).union(box["category_id"] for box in self.real)
        doubtful = {*fields["doubtful"]}.difference(self.checked, present)
        own = {"annotations": annotations, "present": sorted(present), "doubtful": sorted(doubtful)}
        return fields | own | {"checked": list(self.checked)}

    def allows(self, boxes: Sequence[Dict]) -> torch.Tensor:
        """A flag for each pseudo box that the user has neither replaced nor ruled out."""
        own, real = corners(boxes)[:, None], corners(self.real)
        is_taken = (iou(own, real) > MATCH_IOU) | (nested(own, real, NESTED_ABOVE) & same_class(boxes, self.real))
        is_rejected = (iou(own, corners(self.rejected)) > MATCH_IOU) & same_class(boxes, self.rejected)
        is_open = torch.tensor([box["category_id"] not in self.checked for box in boxes], dtype=torch.bool)
        return is_open & ~is_taken.any(1) & ~is_rejected.any(1)

    def tally(self, pseudo: Sequence[Dict], classes: int) -> np.ndarray:
        """[classes, 3]: the `pseudo` boxes that prove right, those that are judged at all, and the real boxes."""
        counts = np.zeros((classes, 3), int)
        for label in {box["category_id"] for box in (*pseudo, *self.real)}:
            own = [box for box in pseudo if box["category_id"] == label and not is_alternative(box)]
            bboxes, scores = (np.array([box[field] for box in own], float) for field in ("bbox", "score"))
            right, shown, true = match_boxes(bboxes, scores, [b for b in self.real if b["category_id"] == label]).at(0)
            judged = shown if label in self.checked else int((~self.allows(own)).sum())
            counts[label] = right, max(judged, right), true
        return counts


def overruled_classes(tallies: Iterable[np.ndarray], classes: int) -> set[int]:
    """Those whose real boxes show that captions mislead, as when "bridge" went to the river."""
    counts = sum(tallies, np.zeros((classes, 3), int))
    right, judged, true = (counts + BENEFIT_OF_DOUBT).T
    is_wrong = 2 * right < TRUSTED_FROM * (judged + true)
    return set(np.flatnonzero(is_wrong & (counts[:, 2] >= FEWEST_TO_OVERRULE)).tolist())


def is_misled(box: Dict, overruled: set[int]) -> bool:
    return "score" in box and box["category_id"] in overruled


def without_misled(annotations: Sequence[Dict], overruled: set[int]) -> list[Dict]:
    """The pseudo boxes of overruled classes are neither taught nor trained against."""
    return [box | {"iscrowd": 1, "weight": IGNORED} if is_misled(box, overruled) else box for box in annotations]

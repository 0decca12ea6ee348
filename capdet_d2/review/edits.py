"""What each of the reviewer's actions does to a photo's correction, whatever that holds by then.

An action that is repeated, or that comes from a page which is out of date, leaves all other boxes as they are.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from pycocotools import mask as coco_mask

from capdet_d2.evaluation.matching import MATCH_IOU
from capdet_d2.review.photos import Photo, Proposal
from capdet_d2.storage.corrections import Correction, NamedBox

SAME_IOU = 0.8  # A rejection also answers proposals this like it, since each update moves them a little.

Kind = Literal["accept", "reject", "replace", "complete", "reopen"]


class Action(NamedTuple):
    """`accept` also draws a box. `replace` moves or renames the first of two. `complete` has the boxes on show."""

    kind: Kind
    boxes: Sequence[NamedBox] = ()


class Patch(NamedTuple):
    """Exactly what to add and drop. It takes actions back without touching what others have done since."""

    add_boxes: Sequence[NamedBox]
    drop_boxes: Sequence[NamedBox]
    add_rejected: Sequence[NamedBox]
    drop_rejected: Sequence[NamedBox]
    complete: bool | None

    @classmethod
    def between(cls, old: Correction, new: Correction) -> "Patch":
        return cls(
            _without(new.boxes, old.boxes),
            _without(old.boxes, new.boxes),
            _without(new.rejected, old.rejected),
            _without(old.rejected, new.rejected),
            None if old.complete == new.complete else new.complete,
        )


def iou(first: NamedBox, second: NamedBox) -> float:
    return float(coco_mask.iou([list(first.bbox)], [list(second.bbox)], [0])[0, 0])


def is_among(box: NamedBox, others: Iterable[NamedBox], least_iou: float = MATCH_IOU) -> bool:
    return any(other.name == box.name and iou(box, other) >= least_iou for other in others)


def is_answered(box: NamedBox, told: Correction) -> bool:
    is_closed = told.complete or box.name in told.complete_for
    return is_closed or is_among(box, told.boxes) or is_among(box, told.rejected, SAME_IOU)


def shown_proposals(photo: Photo, told: Correction) -> list[Proposal]:
    """The unanswered ones among the sure boxes, and the best box of each captioned class that has no sure one."""
    best = {own.box.name: own for own in reversed(photo.proposals) if own.box.name in photo.named}
    shown = (own for own in photo.proposals if own.is_sure or own is best.get(own.box.name))
    return [own for own in shown if not is_answered(own.box, told)]


def applied(action: Action | Patch, photo: Photo, told: Correction) -> Correction:
    if isinstance(action, Patch):
        return _patched(action, told)
    match action.kind:
        case "accept":
            return _accepted(action.boxes, told)
        case "reject":
            return _rejected(action.boxes, photo, told)
        case "replace":
            old, new = action.boxes
            return told if old == new else _rejected([old], photo, _accepted([new], told))
        case "complete":
            unanswered = [box for box in action.boxes if not is_answered(box, told)]
            return replace(_accepted(unanswered, told), complete=True)
        case "reopen":
            return replace(told, complete=False)


def _accepted(boxes: Sequence[NamedBox], told: Correction) -> Correction:
    still_wrong = [box for box in told.rejected if not is_among(box, boxes)]
    return replace(told, boxes=_joined(told.boxes, boxes), rejected=still_wrong)


def _rejected(boxes: Sequence[NamedBox], photo: Photo, told: Correction) -> Correction:
    """Taking back a box of one's own rejects only the proposals that it hid. No wrong box matches a right one."""
    own, kept = [box for box in boxes if box in told.boxes], _without(told.boxes, boxes)
    wrong = [*_without(boxes, own), *(hidden.box for hidden in photo.proposals if is_among(hidden.box, own))]
    return replace(told, boxes=kept, rejected=_joined(told.rejected, [box for box in wrong if not is_among(box, kept)]))


def _patched(patch: Patch, told: Correction) -> Correction:
    boxes = _joined(_without(told.boxes, patch.drop_boxes), patch.add_boxes)
    rejected = _joined(_without(told.rejected, patch.drop_rejected), patch.add_rejected)
    return replace(
        told,
        boxes=boxes,
        rejected=[box for box in rejected if box in told.rejected or not is_among(box, boxes)],
        complete=told.complete if patch.complete is None else patch.complete,
    )


def _without(boxes: Sequence[NamedBox], dropped: Sequence[NamedBox]) -> list[NamedBox]:
    return [box for box in boxes if box not in dropped]


def _joined(boxes: Sequence[NamedBox], added: Sequence[NamedBox]) -> list[NamedBox]:
    return list(dict.fromkeys([*boxes, *added]))

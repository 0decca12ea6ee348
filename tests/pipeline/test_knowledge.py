import numpy as np
import pytest
import torch

from capdet_d2.labels import IGNORED
from capdet_d2.modeling.dense.familiarity import Familiarity
from capdet_d2.pipeline.annotations import annotation
from capdet_d2.pipeline.knowledge import Knowledge, overruled_classes
from capdet_d2.pipeline.lessons import first_photos
from capdet_d2.pipeline.relabelling import relabelled

LEFT, MIDDLE, RIGHT = [0, 0, 10, 10], [20, 0, 10, 10], [40, 0, 10, 10]
PHOTO = {"present": [0], "doubtful": [1]}


def found(*rows):
    labels, bboxes, scores = zip(*rows, strict=True)
    boxes = torch.tensor([[x, y, x + width, y + height] for x, y, width, height in bboxes]).float()
    return {"boxes": boxes, "scores": torch.tensor(scores), "classes": torch.tensor(labels)}


def taught(fields):
    return [(box["category_id"], box["bbox"]) for box in fields["annotations"] if not box["iscrowd"]]


def test_only_what_the_user_left_open_stays():
    pseudo = [annotation(label, bbox, 0.9) for label in (0, 1) for bbox in (LEFT, MIDDLE, RIGHT)]
    fields = {"annotations": pseudo, "present": [0, 1], "doubtful": [2]}
    partial = Knowledge([annotation(2, LEFT)], [annotation(0, MIDDLE)]).applied_to(fields)
    assert taught(partial) == [(2, LEFT), (0, RIGHT), (1, MIDDLE), (1, RIGHT)]
    assert (partial["present"], partial["doubtful"]) == ([0, 1, 2], [])
    checked = Knowledge(checked=[0, 2]).applied_to(fields)
    assert (taught(checked), checked["present"]) == ([(1, LEFT), (1, MIDDLE), (1, RIGHT)], [1])


def test_a_class_is_overruled_by_enough_boxes_that_its_pseudo_boxes_miss():
    real = [annotation(0, LEFT), annotation(1, MIDDLE)]
    pseudo = [annotation(0, LEFT, 0.9), annotation(0, RIGHT, 0.9), annotation(1, [0, 0, 50, 10], 0.9)]
    whole, partial = (Knowledge(real, checked=checked).tally(pseudo, 2) for checked in ([0, 1], []))
    assert (whole.tolist(), partial.tolist()) == ([[1, 2, 1], [0, 1, 1]], [[1, 1, 1], [0, 1, 1]])
    assert (overruled_classes([whole] * 2, 2), overruled_classes([whole] * 3, 2)) == (set(), {1})


@pytest.mark.parametrize(
    ("photos", "is_overruled"),
    [
        ([(1, 1, 1), (1, 1, 1), (0, 3, 1)], False),  # One thing in three pieces.
        ([(1, 1, 1), (1, 1, 1), (1, 2, 5)], False),  # One crowd.
        ([(1, 1, 1), (0, 1, 1), (0, 1, 1)], True),
        ([(1, 1, 1), (1, 1, 1), (0, 3, 1)] * 3, True),
    ],
)
def test_one_odd_photo_in_three_does_not_overrule_a_class(photos, is_overruled):
    assert bool(overruled_classes(np.array(photos)[:, None], 1)) == is_overruled


def test_a_mentioned_class_gets_its_best_box_and_an_unmentioned_one_must_be_sure():
    fields = relabelled(found((1, RIGHT, 0.6), (0, LEFT, 0.2), (0, MIDDLE, 0.19)), PHOTO, [], Knowledge())
    assert taught(fields) == [(0, LEFT)]
    assert [(box["bbox"], box["weight"]) for box in fields["annotations"] if box["iscrowd"]] == [(RIGHT, IGNORED)]
    fields = relabelled(found((1, RIGHT, 0.9), (0, LEFT, 0.8), (0, [1, 1, 4, 4], 0.8)), PHOTO, [], Knowledge())
    assert (taught(fields), fields["present"], fields["doubtful"]) == ([(1, RIGHT), (0, LEFT)], [0, 1], [])


def test_a_rejected_box_gives_way_to_the_next_and_an_earlier_outline_is_kept():
    earlier = [annotation(0, [20, 0, 10, 11], 0.5)]
    knowledge = Knowledge(rejected=[annotation(0, LEFT)])
    fields = relabelled(found((0, LEFT, 0.9), (0, MIDDLE, 0.2)), PHOTO, earlier, knowledge)
    assert (taught(fields), fields["pending"]) == ([(0, [20, 0, 10, 11])], False)
    assert relabelled(found((0, LEFT, 0.9)), PHOTO, [], knowledge)["pending"]


@pytest.mark.parametrize("seed", range(5))
def test_the_first_photos_cover_each_class_and_hardly_move(seed):
    rng = np.random.default_rng(seed)
    digests, present = [rng.bytes(8).hex() for _ in range(300)], rng.random((300, 4)) < [0.5, 0.1, 0.02, 0]
    chosen = first_photos(digests, present, 20, 8)
    assert (present[chosen].sum(0) >= present.sum(0).clip(max=8)).all()
    assert 20 <= chosen.sum() <= 20 + 3 * 8
    assert (first_photos(digests[1:], present[1:], 20, 8) != chosen[1:]).sum() <= 4


def test_only_a_box_unlike_its_class_is_doubted():
    torch.manual_seed(0)
    usual, other = torch.eye(8)[:2] * 5
    familiarity = Familiarity(2, 8)
    familiarity.fit([usual + torch.randn(50, 8), usual[None]])
    factors = familiarity(torch.stack([usual, other])[None], torch.eye(2)[None])[0]
    assert factors.tolist() == [[1, 1], [pytest.approx(0.05), 1]]

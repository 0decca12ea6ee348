from dataclasses import asdict

import pytest

from capdet_d2.errors import CapdetError

from harness.box_metrics import OUTCOMES, proposal_quality, pseudo_box_quality, voc07_ap50

NAMES = {90: "kite", 1: "cup", 7: "fox", 8: "unseen"}


def box(bbox, category=1, **more):
    return {"image_id": 1, "category_id": category, "bbox": list(bbox), **more}


def dataset(boxes):
    return {
        "images": [{"id": 1}],
        "categories": [{"id": key, "name": name} for key, name in NAMES.items()],
        "annotations": boxes,
    }


@pytest.mark.parametrize("truth", [[], [box([0, 0, 5, 5])]])
def test_no_detections_give_zeros(truth):
    instances = dataset(truth)
    assert voc07_ap50(instances, []) == ({"cup": 0} if truth else {})
    assert set(asdict(proposal_quality(instances, [], 5)).values()) == {0}
    assert set(asdict(pseudo_box_quality(instances, [])).values()) == {0}


@pytest.mark.parametrize("metric", [voc07_ap50, pseudo_box_quality])
@pytest.mark.parametrize("wrong", [{"image_id": 4}, {"category_id": 4}])
def test_unknown_ids_are_refused(metric, wrong):
    with pytest.raises(CapdetError, match="_id 4"):
        metric(dataset([]), [box([0, 0, 5, 5], score=1) | wrong])


def test_voc07_on_a_worked_example():
    a, b, missed, difficult, nowhere = ([left, 0, 10, 10] for left in range(0, 100, 20))
    instances = dataset([box(a), box(b), box(missed), box(difficult, iscrowd=1)])
    # Hit, ignored, duplicate, miss, hit: precision 1 up to recall 1/3, then 1/2 up to 2/3.
    detections = [box(bbox, score=-rank) for rank, bbox in enumerate([a, difficult, a, nowhere, b])]
    assert voc07_ap50(instances, detections[::-1]) == pytest.approx({"cup": 100 * (4 * 1 + 3 * 0.5) / 11})


def test_voc07_counts_a_recall_of_exactly_three_tenths():
    truth = [box([20 * number, 0, 10, 10]) for number in range(10)]
    assert voc07_ap50(dataset(truth), [hit | {"score": 1} for hit in truth[:3]]) == pytest.approx({"cup": 400 / 11})


def test_proposal_ap_pays_no_heed_to_classes():
    a, b, nowhere = ([left, 0, 10, 10] for left in (0, 20, 40))
    detections = [box(bbox, 90, score=-rank) for rank, bbox in enumerate([a, nowhere, b])]
    # Of COCO's 101 recalls, 51 are reached at precision 1, and the others at 2/3.
    quality = proposal_quality(dataset([box(a), box(b, 7)]), detections, 100)
    assert quality.ap == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)


@pytest.mark.parametrize(("top_k", "precision", "recall"), [(1, 100, 50), (2, 50, 50), (50, 200 / 3, 100)])
def test_proposals_are_cut_to_the_top_k(top_k, precision, recall):
    a, b = [0, 0, 10, 10], [20, 0, 10, 10]
    detections = [{"image_id": 1, "bbox": bbox, "score": score} for bbox, score in [(b, 1), (a, 3), (a, 2)]]
    quality = proposal_quality(dataset([box(a), box(b, 7)]), detections, top_k)
    assert (quality.precision, quality.recall) == pytest.approx((precision, recall))


TWO_CUPS = dataset([box([0, 0, 10, 10]), box([20, 0, 10, 10]), box([0, 50, 40, 40], iscrowd=1)])


@pytest.mark.parametrize(
    ("guess", "outcome"),
    [
        (box([1, 0, 10, 10]), "right"),
        (box([2, 2, 4, 4]), "part"),
        (box([0, 0, 30, 10]), "merged"),
        (box([0, 0, 15, 30]), "too_large"),
        (box([60, 0, 10, 10]), "elsewhere"),
        (box([0, 0, 10, 10], 7), "absent_class"),
        (box([5, 55, 10, 10]), None),
    ],
)
def test_each_way_of_being_wrong(guess, outcome):
    quality = asdict(pseudo_box_quality(TWO_CUPS, [guess | {"score": 1}]))
    assert {name: quality[name] for name in OUTCOMES} == {name: 100 * (name == outcome) for name in OUTCOMES}


@pytest.mark.parametrize(("stray_score", "corloc"), [(0, 100), (9, 0)])
def test_corloc_reads_only_the_top_box(stray_score, corloc):
    guesses = [box([60, 0, 5, 5], score=stray_score), box([0, 0, 10, 10], score=2), box([1, 0, 10, 10], score=1)]
    quality = pseudo_box_quality(TWO_CUPS, guesses)
    assert (quality.corloc, quality.precision, quality.recall) == pytest.approx((corloc, 100 / 3, 50))
    assert quality.right == pytest.approx(200 / 3)

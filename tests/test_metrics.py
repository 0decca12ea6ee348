import copy
from dataclasses import asdict

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from capdet_d2.errors import CapdetError
from capdet_d2.evaluation.metrics import VERDICTS, proposal_quality, pseudo_box_quality, score_detections, voc07_ap50

NAMES = {90: "kite", 1: "cup", 7: "fox", 8: "unseen"}


def box(bbox, category=1, photo=1, **more):
    return {"image_id": photo, "category_id": category, "bbox": list(bbox), **more}


def dataset(boxes, photos=1):
    return {
        "images": [{"id": number + 1} for number in range(photos)],
        "categories": [{"id": key, "name": name} for key, name in NAMES.items()],
        "annotations": boxes,
    }


def random_case(seed):
    rng = np.random.default_rng(seed)
    truth, detections = [], []
    for photo in range(1, 21):
        for category in [1, 7, *rng.choice([1, 7], 2).tolist(), *([90] if photo < 10 else [])]:
            bbox = rng.uniform(20, 90, 4)
            crowd = int(rng.random() < 0.1)
            truth.append(box(bbox, category, photo, id=len(truth) + 1, iscrowd=crowd, area=bbox[2] * bbox[3]))
            for _ in range(rng.integers(3)):
                detections.append(box(bbox + rng.uniform(-12, 12, 4), category, photo, score=rng.random()))
    return dataset(truth, 20), detections


def stock_evaluation(instances, detections, **params):
    truth = COCO()
    truth.dataset = copy.deepcopy(instances)
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(detections)), "bbox")
    vars(evaluation.params).update(params)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_stock_pycocotools_in_silence(seed, capsys):
    instances, detections = random_case(seed)
    before = copy.deepcopy((instances, detections))
    scores = score_detections(instances, detections)
    assert capsys.readouterr().out == ""
    assert (instances, detections) == before
    expected = 100 * stock_evaluation(instances, detections).stats[[0, 1, 2, 6, 7, 8]]
    assert [scores.ap, scores.ap50, scores.ap75, scores.ar1, scores.ar10, scores.ar100] == pytest.approx(expected)
    by_class = {NAMES[key]: 100 * stock_evaluation(instances, detections, catIds=[key]).stats[1] for key in (1, 7, 90)}
    assert scores.ap50_by_class == pytest.approx(by_class)
    assert {name: np.mean(curve) for name, curve in scores.curves.items()} == pytest.approx(by_class)
    assert scores.ap50_common == pytest.approx((by_class["cup"] + by_class["fox"]) / 2)


@pytest.mark.parametrize("truth", [[], [box([0, 0, 5, 5])]])
def test_no_detections_give_zeros(truth):
    instances = dataset(truth)
    scores = score_detections(instances, [])
    assert scores.ap == scores.ap50 == scores.ar100 == scores.ap50_common == 0
    assert scores.ap50_by_class == voc07_ap50(instances, []) == ({"cup": 0} if truth else {})
    assert set(asdict(proposal_quality(instances, [], 5)).values()) == {0}
    assert set(asdict(pseudo_box_quality(instances, [])).values()) == {0}


def test_an_annotation_with_id_zero_can_be_found():
    scores = score_detections(dataset([box([0, 0, 5, 5], id=0)]), [box([0, 0, 5, 5], score=1)])
    assert scores.ap == pytest.approx(100)


@pytest.mark.parametrize("metric", [score_detections, voc07_ap50, pseudo_box_quality])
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


def test_proposal_ap_equals_pycocotools_without_classes():
    instances, detections = random_case(0)
    expected = 100 * stock_evaluation(instances, detections, useCats=0).stats[1]
    assert proposal_quality(instances, detections, 100).ap == pytest.approx(expected)


@pytest.mark.parametrize(("top_k", "precision", "recall"), [(1, 100, 50), (2, 50, 50), (50, 200 / 3, 100)])
def test_proposals_are_cut_to_the_top_k(top_k, precision, recall):
    a, b = [0, 0, 10, 10], [20, 0, 10, 10]
    detections = [{"image_id": 1, "bbox": bbox, "score": score} for bbox, score in [(b, 1), (a, 3), (a, 2)]]
    quality = proposal_quality(dataset([box(a), box(b, 7)]), detections, top_k)
    assert (quality.precision, quality.recall) == pytest.approx((precision, recall))


TWO_CUPS = dataset([box([0, 0, 10, 10]), box([20, 0, 10, 10]), box([0, 50, 40, 40], iscrowd=1)])


@pytest.mark.parametrize(
    ("guess", "verdict"),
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
def test_each_way_of_being_wrong(guess, verdict):
    quality = asdict(pseudo_box_quality(TWO_CUPS, [guess | {"score": 1}]))
    assert {name: quality[name] for name in VERDICTS} == {name: 100 * (name == verdict) for name in VERDICTS}


@pytest.mark.parametrize(("stray_score", "corloc"), [(0, 100), (9, 0)])
def test_corloc_reads_only_the_top_box(stray_score, corloc):
    guesses = [box([60, 0, 5, 5], score=stray_score), box([0, 0, 10, 10], score=2), box([1, 0, 10, 10], score=1)]
    quality = pseudo_box_quality(TWO_CUPS, guesses)
    assert (quality.corloc, quality.precision, quality.recall) == pytest.approx((corloc, 100 / 3, 50))
    assert quality.right == pytest.approx(200 / 3)

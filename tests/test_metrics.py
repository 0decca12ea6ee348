import copy

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from capdet_d2.errors import CapdetError
from capdet_d2.evaluation.metrics import score_detections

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
    assert scores.ap50_by_class == ({"cup": 0} if truth else {})


def test_an_annotation_with_id_zero_can_be_found():
    scores = score_detections(dataset([box([0, 0, 5, 5], id=0)]), [box([0, 0, 5, 5], score=1)])
    assert scores.ap == pytest.approx(100)


@pytest.mark.parametrize("wrong", [{"image_id": 4}, {"category_id": 4}])
def test_unknown_ids_are_refused(wrong):
    with pytest.raises(CapdetError, match="_id 4"):
        score_detections(dataset([]), [box([0, 0, 5, 5], score=1) | wrong])

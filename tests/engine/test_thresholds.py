import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import precision_score, recall_score

from capdet_d2.data.coco_format import CocoBox, coco_file
from capdet_d2.engine.thresholds import measure_classes
from capdet_d2.evaluation.matching import at_thresholds, match_boxes
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT


@pytest.mark.parametrize("seed", range(10))
def test_boxes_match_as_in_pycocotools(seed):
    rng = np.random.default_rng(seed)
    true = np.hstack([rng.uniform(0, 30, (8, 2)), rng.uniform(20, 40, (8, 2))])
    bboxes, scores = true[rng.integers(8, size=20)] + rng.normal(0, 4, (20, 4)), np.sort(rng.random(20))[::-1]
    truth = COCO()
    truth.dataset = coco_file([{}], [[CocoBox(1, box, crowd=n == 0) for n, box in enumerate(true.tolist())]], {1: "a"})
    truth.createIndex()
    found = [
        {"image_id": 1, "category_id": 1, "bbox": b, "score": s} for b, s in zip(bboxes.tolist(), scores, strict=True)
    ]
    theirs = COCOeval(truth, truth.loadRes(found), "bbox")
    theirs.evaluate()
    counted, is_right = ~theirs.evalImgs[0]["dtIgnore"][0], theirs.evalImgs[0]["dtMatches"][0] > 0
    own = match_boxes(bboxes, scores, truth.dataset["annotations"])
    assert (own.is_right.tolist(), own.true) == (is_right[counted].tolist(), 7)


def test_a_threshold_hides_second_boxes_and_reports_what_scikit_learn_does():
    """Each object also gets a weaker box on a part, which a threshold that only sorted photos would show."""
    rng = np.random.default_rng(0)
    labels = np.stack([rng.choice([PRESENT, ABSENT, DOUBTFUL], 600), np.full(600, ABSENT)], axis=1)
    best = (np.where(labels[:, 0] == ABSENT, 0.25, 0.75) + 0.1 * rng.normal(size=600)).clip(0, 1)
    boxes = Boxes(torch.tensor([[0.0, 0, 40, 40], [0, 0, 10, 10]]))
    found, photos = [], []
    for label, score in zip(labels[:, 0], best, strict=True):
        scores = torch.tensor([score, min(score, 0.5) - 0.01])
        found.append(Instances((50, 50), pred_boxes=boxes, scores=scores, pred_classes=torch.zeros(2).long()))
        own = [{"category_id": 0, "bbox": [0, 0, 40, 40], "iscrowd": 0}] if label == PRESENT else []
        photos.append({"annotations": own, "doubtful": [0] if label == DOUBTFUL else []})
    seen, unseen = measure_classes(found, photos, labels)
    assert 0.5 < seen.threshold < 0.62
    assert (unseen.held_out, unseen.recall) == (0, None)
    known = labels[:, 0] != DOUBTFUL
    pair = labels[known, 0], best[known] >= seen.threshold
    assert (seen.precision, seen.recall) == pytest.approx((precision_score(*pair), recall_score(*pair)))


def test_figures_at_the_thresholds_worked_by_hand():
    left, right, far = [0, 0, 10, 10], [20, 0, 10, 10], [50, 50, 10, 10]
    boxes = [[CocoBox(1, left), CocoBox(1, right)], [CocoBox(2, left)]]
    truth = coco_file([{}, {}], boxes, {1: "cup", 2: "jar", 3: "lid"})
    found = [(1, 1, left), (2, 1, far), (2, 2, left), (2, 2, left)]
    shown = [{"image_id": image, "category_id": label, "bbox": bbox, "score": 0.9} for image, label, bbox in found]
    overall, by_class = at_thresholds(truth, shown)
    assert overall == pytest.approx({"precision": 50, "recall": 200 / 3, "f1": 400 / 7, "count_error": 1.5})
    assert by_class["cup"] == {"precision": 50, "recall": 50, "f1": 50, "count_error": 1}
    assert by_class["lid"] == {"precision": None, "recall": None, "f1": 0, "count_error": 0}

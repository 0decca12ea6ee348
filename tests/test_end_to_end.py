import json

from capdet_d2 import Detector, train
from capdet_d2.evaluation.metrics import score_detections


def ap50(detector, scenes, classes=None):
    truth = json.loads((scenes / "instances.json").read_text())
    ids = {category["name"]: category["id"] for category in truth["categories"]}
    names = classes or detector.classes
    results = detector.predict([scenes / "images" / image["file_name"] for image in truth["images"]], classes, 0)
    detections = [
        {
            "image_id": image["id"],
            "category_id": ids[names[label]],
            "bbox": [x, y, right - x, bottom - y],
            "score": score,
        }
        for image, found in zip(truth["images"], results, strict=True)
        for (x, y, right, bottom), score, label in zip(
            found.pred_boxes.tensor.tolist(), found.scores.tolist(), found.pred_classes.tolist(), strict=True
        )
    ]
    return score_detections(truth, detections).ap50


def test_captions_alone_teach_it_to_find_objects_in_new_scenes(small_run, val_scenes, tiny_config):
    untrained = Detector.load(train(tiny_config()).path)
    assert ap50(untrained, val_scenes) < 15
    score = ap50(Detector.load(small_run), val_scenes)
    assert score > 90

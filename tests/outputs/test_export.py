import json
import shutil

import numpy as np
import onnxruntime
import pytest
import supervision
from PIL import Image
from pycocotools.coco import COCO

from capdet_d2 import Detector, train
from capdet_d2.evaluation.metrics import score_detections
from capdet_d2.readers import read_boxes

SIZES = [(400, 300), (640, 400), (333, 333), (1200, 900), (260, 300), (201, 149)]


def by_photo(coco):
    """File name -> rows of class index and xyxy."""
    return {
        image["file_name"]: [
            [box["category_id"] - 1, x, y, x + width, y + height]
            for box in coco.imgToAnns[key]
            for x, y, width, height in [box["bbox"]]
        ]
        for key, image in coco.imgs.items()
    }


def test_coco_and_yolo_hold_the_runs_boxes_on_upright_photos(capdet, odd_run, tmp_path):
    folder, uprights = odd_run
    coco, yolo = tmp_path / "coco", tmp_path / "yolo"
    for output in (coco, yolo):
        capdet("export", folder / "run", "--format", output.name, "--output", output)
    assert set(tmp_path.iterdir()) == {coco, yolo}
    own, exported = by_photo(COCO(folder / "run/pseudo_boxes.json")), by_photo(COCO(coco / "annotations.json"))
    assert sum(map(len, own.values())) > 20
    assert exported == {name.replace("/", "_"): boxes for name, boxes in own.items()}

    datasets = [
        supervision.DetectionDataset.from_coco(str(coco / "images"), str(coco / "annotations.json")),
        supervision.DetectionDataset.from_yolo(str(yolo / "images"), str(yolo / "labels"), str(yolo / "data.yaml")),
    ]
    for dataset in datasets:
        assert dataset.classes == Detector.load(folder / "run").classes
        assert len(dataset) == len(own)
        for path, bgr, boxes in dataset:
            name = path.rpartition("/")[2].replace("_", "/", 1)
            assert np.column_stack([boxes.class_id, boxes.xyxy]) == pytest.approx(
                np.reshape(own[name], (-1, 5)), abs=0.02
            )
            assert (bgr[:, :, ::-1] == np.asarray(uprights[name])).all()
            assert Image.open(path).size == uprights[name].size

    # Both come back in as `train --boxes`.
    for output, start in ((coco, "annotations.json"), (yolo, "data.yaml")):
        assert len(read_boxes(output / start, output / "images").photos) == len(own)


def test_an_export_is_replaced_only_when_asked(capdet, refusal, odd_run, tmp_path):
    export = ["export", odd_run[0] / "run", "--format", "coco", "--output"]
    capdet(*export, tmp_path / "out")
    (tmp_path / "out/annotations.json").write_text("corrected")
    assert "--overwrite" in refusal(*export, tmp_path / "out")
    assert "--overwrite" in refusal(*export, tmp_path / "out/annotations.json")
    assert (tmp_path / "out/annotations.json").read_text() == "corrected"
    capdet(*export, tmp_path / "out", "--overwrite")
    assert len(COCO(tmp_path / "out/annotations.json").imgs) == 24
    (tmp_path / "mine/images").mkdir(parents=True)
    (tmp_path / "mine/images/photo.jpg").touch()
    assert "did not make it" in refusal(*export, tmp_path / "mine", "--overwrite")


def test_no_stored_name_leads_out_of_the_export(capdet, odd_run, tmp_path):
    run = shutil.copytree(odd_run[0] / "run", tmp_path / "run")
    content = json.loads((run / "pseudo_boxes.json").read_text())
    for image, name in zip(content["images"], ["../../up.png", str(tmp_path / "root.png"), ".."], strict=False):
        image["file_name"] = name
    (run / "pseudo_boxes.json").write_text(json.dumps(content))
    capdet("export", run, "--format", "yolo", "--output", tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} == {"run", "out"}
    assert len(list(tmp_path.glob("out/images/*.png"))) == len(list(tmp_path.glob("out/labels/*.txt"))) == 24


def exported_session(capdet, run, path):
    capdet("export", run, "--format", "onnx", "--output", path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def eager(run, photos):
    found = Detector.load(run, ["CAPDET.PRECISION", "float32"]).predict(photos, threshold=0)
    return [(own.pred_boxes.tensor.numpy(), own.scores.numpy(), own.pred_classes.numpy()) for own in found]


def test_onnx_runtime_matches_eager_ap50_on_varied_sizes(capdet, small_run, detector, val_scenes, truth, tmp_path):
    session = exported_session(capdet, small_run, tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == detector.classes
    sizes = [SIZES[number % len(SIZES)] for number in range(len(truth["images"]))]
    photos = [
        np.asarray(Image.open(val_scenes / "images" / image["file_name"]).resize(size))
        for image, size in zip(truth["images"], sizes, strict=True)
    ]

    def ap50(results):
        detections = [
            {
                "image_id": image["id"],
                "category_id": int(label) + 1,
                "score": float(score),
                "bbox": [x, y, r - x, b - y],
            }
            for image, size, (boxes, scores, labels) in zip(truth["images"], sizes, results, strict=True)
            for (x, y, r, b), score, label in zip(
                (boxes / (size * 2) * ((400, 300) * 2)).tolist(), scores, labels, strict=True
            )
        ]
        return score_detections(truth, detections).ap50

    expected = ap50(eager(small_run, photos))
    assert expected > 50
    assert ap50([session.run(None, {"image": photo}) for photo in photos]) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(
    "settings",
    [
        ("default",),
        ("default", "CAPDET.HEAD.MAP_BOX_SHARE", 0, "CAPDET.HEAD.NMS_BY_OBJECTNESS", True),
        ("plugins/cam_pixels", "INPUT.MIN_SIZE_TEST", 96, "INPUT.MIN_SIZE_TRAIN", (96,)),
    ],
    ids=["default", "nms by objectness", "pixels"],
)
def test_onnx_follows_other_models(capdet, tiny_config, settings, lone_object, tmp_path):
    # With this many allowed, the number of proposals differs from photo to photo.
    run = train(tiny_config(*settings, "MODEL.RPN.POST_NMS_TOPK_TEST", 1000)).path
    session = exported_session(capdet, run, tmp_path / "model.onnx")
    photos = [np.asarray(Image.open(lone_object[0]).resize(size)) for size in [*SIZES, (8, 8), (1500, 100)]]
    for photo, (boxes, scores, labels) in zip(photos, eager(run, photos), strict=True):
        own_boxes, own_scores, own_labels = session.run(None, {"image": photo})
        # An untrained head's scores nearly tie, so their order may differ.
        is_same = supervision.box_iou_batch(boxes, own_boxes) > 0.95
        is_same &= (labels[:, None] == own_labels) & np.isclose(scores[:, None], own_scores, rtol=0.02)
        assert is_same.any(1).mean() > 0.7

import base64
import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import supervision
import yaml
from PIL import ExifTags, Image, PngImagePlugin
from pycocotools.coco import COCO

from capdet_d2 import Detector, train
from capdet_d2.evaluation.metrics import score_detections
from capdet_d2.export.metadata import without_metadata
from capdet_d2.readers import read_boxes

MARK = 0.041  # Pixels by which the mark may move a side.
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
        capdet("export", folder / "run", "--format", output.name, "--output", output, "--threshold", 0)
    assert set(tmp_path.iterdir()) == {coco, yolo}
    own, exported = by_photo(COCO(folder / "run/pseudo_boxes.json")), by_photo(COCO(coco / "annotations.json"))
    assert sum(map(len, own.values())) > 20
    assert list(exported) == [name.replace("/", "_") for name in own]
    for sent, boxes in zip(exported.values(), own.values(), strict=True):
        assert np.array(sent) == pytest.approx(np.array(boxes), abs=MARK)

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
                np.reshape(own[name], (-1, 5)), abs=MARK
            )
            assert (bgr[:, :, ::-1] == np.asarray(uprights[name])).all()
            assert Image.open(path).size == uprights[name].size

    # Once confirmed, both come back in as `train --boxes`.
    for output, start in ((coco, "annotations.json"), (yolo, "data.yaml")):
        (output / "complete.txt").write_text("*")
        assert len(read_boxes(output / start, output / "images").photos) == len(own)


def test_exports_have_the_segmenter_s_masks_and_only_boxes_above_the_thresholds(capdet, run, train_scenes, tmp_path):
    info = json.loads((run / "run.json").read_text())
    own = COCO(run / "pseudo_boxes.json").anns.values()
    info["classes"][0]["threshold"] = float(np.median([box["score"] for box in own if box["category_id"] == 1]))
    (run / "run.json").write_text(json.dumps(info))
    expected = [box for box in own if box["score"] >= info["classes"][box["category_id"] - 1]["threshold"]]
    assert 0 < len(expected) < len(own)
    capdet("export", run, "--format", "coco", "--output", tmp_path / "boxes.json")
    exported = COCO(tmp_path / "boxes.json").anns.values()
    for sent, box in zip(exported, expected, strict=True):
        assert np.concatenate(sent["segmentation"]) == pytest.approx(np.concatenate(box["segmentation"]), abs=0.1)
    capdet("export", run, "--format", "yolo", "--masks", "--output", tmp_path, "--images", train_scenes / "images")
    lines = [line.split() for path in sorted(tmp_path.glob("labels/*")) for line in path.read_text().splitlines()]
    for line, box in zip(lines, expected, strict=True):
        corners = np.array(line[1:], float).reshape(-1, 2) * (400, 300)
        if len(box["segmentation"]) == 1:
            assert corners.ravel() == pytest.approx(box["segmentation"][0], abs=0.6)


def test_an_export_is_replaced_only_when_asked(capdet, refusal, odd_run, tmp_path):
    export = ["export", odd_run[0] / "run", "--format", "coco", "--output"]
    capdet(*export, tmp_path / "out")
    (tmp_path / "out/annotations.json").write_text("corrected")
    assert "--overwrite" in refusal(*export, tmp_path / "out")
    assert "--overwrite" in refusal(*export, tmp_path / "out/annotations.json")
    assert (tmp_path / "out/annotations.json").read_text() == "corrected"
    capdet(*export, tmp_path / "out", "--overwrite")
    assert len(COCO(tmp_path / "out/annotations.json").imgs) == 24
    assert (tmp_path / "out/edited-1/annotations.json").read_text() == "corrected"
    (tmp_path / "mine/images").mkdir(parents=True)
    (tmp_path / "mine/images/photo.jpg").touch()
    assert "did not write it" in refusal(*export, tmp_path / "mine", "--overwrite")


def test_yolo_validates_on_the_held_out_photos_and_trains_on_the_others(capdet, odd_run, tmp_path):
    capdet("export", odd_run[0] / "run", "--format", "yolo", "--output", tmp_path)
    settings = yaml.safe_load((tmp_path / "data.yaml").read_text())
    photos = json.loads((odd_run[0] / "run/pseudo_boxes.json").read_text())["images"]
    for split, is_held_out in (("train", False), ("val", True)):
        listed = {tmp_path / line for line in (tmp_path / settings[split]).read_text().splitlines()}
        names = [photo["file_name"].replace("/", "_") for photo in photos if photo["held_out"] == is_held_out]
        assert listed == {tmp_path / "images" / name for name in names} != set()


def with_secrets(photo, kind, orientation=1, **options):
    exif, text, file = Image.Exif(), PngImagePlugin.PngInfo(), io.BytesIO()
    exif.update({ExifTags.Base.Artist: "secret", ExifTags.Base.Orientation: orientation})
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "secret"
    text.add_text("Author", "secret")
    photo.save(file, kind, exif=exif, comment=b"secret\xff\xd9", xmp=b"secret", pnginfo=text, **options)
    return file.getvalue() + b"secret"


@pytest.mark.parametrize(
    ("kind", "options"), [("PNG", {}), ("JPEG", {}), ("JPEG", {"progressive": True, "restart_marker_rows": 1})]
)
def test_metadata_goes_and_no_pixel_changes(lone_object, kind, options):
    data = with_secrets(Image.open(lone_object[0]), kind, icc_profile=b"colours", **options)
    bare = without_metadata(data)
    assert b"secret" not in bare
    assert Image.open(io.BytesIO(bare)).tobytes() == Image.open(io.BytesIO(data)).tobytes()
    assert Image.open(io.BytesIO(bare)).info["icc_profile"] == b"colours"


def test_no_picture_that_we_write_has_metadata(capdet, odd_run, tmp_path):
    folder, uprights = odd_run
    run, photos = shutil.copytree(folder / "run", tmp_path / "run"), tmp_path / "photos"
    for number, (name, upright) in enumerate(uprights.items()):
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        (photos / name).write_bytes(with_secrets(upright, ["PNG", "JPEG", "WEBP"][number % 3], 1 + number % 2))
    capdet("export", run, "--format", "coco", "--images", photos, "--output", tmp_path / "out")
    capdet("predict", run, photos / "0", "--output", tmp_path / "out", "--maps", "=SUM(1)")
    (run / "report_pictures.json").unlink()
    capdet("report", run, "--images", photos)
    pictures = [path.read_bytes() for path in tmp_path.glob("out/*/*")]
    shown = [
        base64.b64decode(figure[2]) for figure in json.loads((run / "report_pictures.json").read_text())["figures"]
    ]
    assert len(pictures) == 24 + 1 + 2 * 12 and shown  # One is the boxes for CVAT.
    assert not any(b"secret" in picture for picture in pictures + shown)


def test_a_folder_without_the_training_photos_is_refused(refusal, odd_run, tmp_path):
    export = ["export", odd_run[0] / "run", "--format", "coco", "--output", tmp_path / "out"]
    assert "none of the training photos" in refusal(*export, "--images", tmp_path)
    assert not list(tmp_path.iterdir())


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
        ("pure",),
        ("pure", "CAPDET.HEAD.MAP_BOX_SHARE", 0, "CAPDET.HEAD.NMS_BY_OBJECTNESS", True),
        ("plugins/cam_pixels", "INPUT.MIN_SIZE_TEST", 96, "INPUT.MIN_SIZE_TRAIN", (96,)),
    ],
    ids=["default", "pure", "nms by objectness", "pixels"],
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

"""Masks, crops and datasets from `capdet predict`."""

import json
import shutil

import numpy as np
import pytest
import supervision
import yaml
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from capdet_d2.export.yolo_labels import yolo_lines
from capdet_d2.outputs.training_boxes import BoxedPhoto, TrainingBox
from capdet_d2.readers import read_boxes
from capdet_d2.scenes import write_scenes
from capdet_d2.scenes.sketch import Sketch


def predictions(folder):
    return json.loads((folder / "predictions.json").read_text())


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


def test_masks_score_nearly_as_well_as_boxes(capdet, small_run, tmp_path, monkeypatch):
    render, cut_outs = Sketch.render, []
    monkeypatch.setattr(Sketch, "render", lambda *a, **k: cut_outs.append(render(*a, **k)) or cut_outs[-1])
    write_scenes(tmp_path, 24, seed=2)
    truth = COCO(tmp_path / "instances.json")
    for box, cut_out in zip(truth.anns.values(), cut_outs, strict=True):
        mask = Image.new("L", (400, 300))
        mask.paste(cut_out.getchannel("A"), box["bbox"][:2])
        box["segmentation"] = rle.encode(np.asfortranarray(np.asarray(mask) > 127))
    truth.dataset["info"] = {}
    capdet("predict", small_run, tmp_path / "images", "--output", tmp_path / "out", "--masks", "--threshold", 0)
    ids = {
        entry.get("file_name") or entry["name"]: entry["id"] for entry in (*truth.imgs.values(), *truth.cats.values())
    }
    rows = [
        row | {"image_id": ids[row["file_name"]], "category_id": ids[row["label"]]}
        for row in predictions(tmp_path / "out")
    ]

    def ap50(kind):
        scoring = COCOeval(truth, truth.loadRes(rows), kind)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        return 100 * scoring.stats[1]

    assert ap50("segm") > ap50("bbox") - 5 > 70


@pytest.mark.parametrize("flags", [[], ["--masks"]])
def test_datasets_hold_the_predictions(capdet, small_run, detector, val_scenes, tmp_path, flags):
    photos = sorted(val_scenes.glob("images/*"))[:4]
    for kind in ("coco", "yolo"):
        capdet("predict", small_run, *photos, "--output", tmp_path / kind, "--format", kind, *flags)
    results = {found.path.name: found for found in detector.predict(photos, masks=True)}
    coco, yolo = tmp_path / "coco/dataset", tmp_path / "yolo/dataset"
    settings, seen = yaml.safe_load((yolo / "data.yaml").read_text()), []
    assert set(settings) == {"train", "val", "names"}  # CVAT takes any other key for a split.
    for split in ("train", "val"):
        annotations, force_masks = coco / f"annotations/instances_{split}.json", bool(flags)
        as_coco = supervision.DetectionDataset.from_coco(str(coco / "images" / split), str(annotations), force_masks)
        folders = yolo / settings[split], yolo / "labels" / split, yolo / "data.yaml"
        as_yolo = supervision.DetectionDataset.from_yolo(*map(str, folders), force_masks)
        assert as_coco.classes == as_yolo.classes == detector.classes
        assert len(as_coco) == len(as_yolo) > 0
        official = COCO(annotations)
        for image, (path, _, first), (_, _, second) in zip(official.imgs.values(), as_coco, as_yolo, strict=True):
            seen.append(image["file_name"])
            found, own = results[path.rpartition("/")[2]], official.imgToAnns[image["id"]]
            assert first.class_id.tolist() == second.class_id.tolist() == found.pred_classes.tolist()
            shown = np.array([row["bbox"] for row in found.rows()])
            assert np.array([box["bbox"] for box in own]) == pytest.approx(shown, abs=0.07)  # They have our mark.
            assert first.xyxy == pytest.approx(found.pred_boxes.tensor.numpy(), abs=0.05)
            if not flags:
                assert second.xyxy == pytest.approx(first.xyxy, abs=0.02)
            for index, mask in enumerate(found.pred_masks.numpy() if flags else []):
                loaded = first.mask[index], second.mask[index], official.annToMask(own[index]) > 0
                assert min(overlap(mask, other) for other in loaded) > 0.9
    assert sorted(seen) == sorted(results)
    for dataset in (coco, yolo):
        assert read_boxes(dataset, val_scenes / "images", purpose="training").photos == []
        (dataset / "complete.txt").write_text("*")
        assert [entry.photo.path for entry in read_boxes(dataset, val_scenes / "images").photos] == photos


def test_a_new_dataset_replaces_the_old_one_but_not_corrections(capdet, refusal, odd_run, tmp_path):
    folder, out = odd_run[0], tmp_path / "out"
    predict = ["predict", folder / "run", "--output", out, "--no-pictures", "--format"]
    capdet(*predict, "coco", folder / "photos/0")
    assert "its own photos" in refusal(*predict, "coco", out / "dataset/images")
    capdet(*predict, "yolo", min(folder.glob("photos/1/*")))
    (label,) = out.glob("dataset/labels/*/*")
    assert len(list(out.glob("dataset/images/*/*"))) == 1 and not list(out.glob("dataset/annotations/*"))
    assert yaml.safe_load((out / "dataset/data.yaml").read_text())["val"] == "images/train"
    label.write_text("corrected")
    assert "has been changed" in refusal(*predict, "yolo", folder / "photos/0")


def test_crops_are_at_full_resolution_and_none_is_left_over(capdet, small_run, lone_object, save_turned, tmp_path):
    path, name, _ = lone_object
    save_turned(Image.open(path).resize((3200, 2400)), 6, tmp_path / "large.jpg")
    predict = ["predict", small_run, tmp_path / "large.jpg", "--output", tmp_path / "out", "--crops", "--no-pictures"]
    capdet(*predict)
    rows = predictions(tmp_path / "out")
    assert len(list(tmp_path.glob("out/crops/*/*"))) == len(rows)
    assert Image.open(tmp_path / f"out/crops/{name}/large-1.jpg").size == pytest.approx(rows[0]["bbox"][2:], abs=2)
    capdet(*predict, "--threshold", 1)
    assert not list(tmp_path.glob("out/crops/*/*"))


def test_no_class_name_leads_out_of_the_crops(capdet, odd_run, tmp_path):
    photo = shutil.copy(min(odd_run[0].glob("photos/0/*")), tmp_path / "a.png")
    capdet("predict", odd_run[0] / "run", photo, "--output", tmp_path / "out", "--crops", "--threshold", 0)
    assert len(list(tmp_path.glob("out/crops/*/*.jpg"))) == len(predictions(tmp_path / "out")) > 0


@pytest.mark.parametrize("is_rle", [False, True])
def test_a_mask_in_two_parts_is_one_yolo_outline_of_the_same_area(tmp_path, is_rle):
    parts = [[10, 10, 30, 10, 30, 30, 10, 30], [60, 50, 90, 50, 90, 80, 60, 80]]
    segmentation = rle.merge(rle.frPyObjects(parts, 100, 100)) if is_rle else parts
    box = TrainingBox(0, [10, 10, 80, 70], None, False, segmentation)
    (line,) = yolo_lines(BoxedPhoto("a", tmp_path, (100, 100), [], [], False, [box]), masks=True).splitlines()
    outline = [100 * float(value) for value in line.split()[1:]]
    assert rle.area(rle.frPyObjects([outline], 100, 100))[0] == pytest.approx(20**2 + 30**2, rel=0.03)

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_pascal_voc
from detectron2.structures import Boxes, Instances
from PIL import Image

from capdet_d2 import CapdetError, Trainer, prepare, register_box_dataset
from capdet_d2.config_files import load_config

VOC_PHOTOS = {
    "000001": [("dog", 0, (11, 11, 50, 40)), ("aeroplane", 0, (61, 21, 90, 70)), ("dog", 0, (1, 51, 30, 80))],
    "000002": [("aeroplane", 0, (21, 11, 70, 60)), ("cat", 1, (1, 1, 9, 9))],
}
COCO_BOXES = [(7, 18, [10, 10, 40, 30]), (9, 5, [20, 10, 50, 50])]  # Photo, category (dog, airplane), box.


def voc_xml(objects):
    text = "<annotation><size><width>100</width><height>80</height></size>"
    for name, difficult, box in objects:
        sides = "".join(f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        text += f"<object><name>{name}</name><pose>Left</pose><truncated>0</truncated>"
        text += f"<difficult>{difficult}</difficult><bndbox>{sides}</bndbox></object>"
    return text + "</annotation>"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jpg":
        Image.linear_gradient("L").rotate(content).resize((100, 80)).convert("RGB").save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Detectron2's layout in ./datasets, which is where it looks by default."""
    if "DETECTRON2_DATASETS" in os.environ:
        pytest.skip("the built-in names point at real data")
    monkeypatch.chdir(tmp_path)
    voc, coco = tmp_path / "datasets/VOC2007", tmp_path / "datasets/coco"
    for name, objects in VOC_PHOTOS.items():
        write(voc / f"JPEGImages/{name}.jpg", 90 * int(name))
        write(voc / f"Annotations/{name}.xml", voc_xml(objects))
    for split in ("trainval", "test"):
        write(voc / f"ImageSets/Main/{split}.txt", "\n".join(VOC_PHOTOS))
    images = [{"id": key, "file_name": f"{key}.jpg", "width": 100, "height": 80} for key, _, _ in COCO_BOXES]
    for image in images:
        write(coco / "val2017" / image["file_name"], 20 * image["id"])
    captions = [{"id": 1, "image_id": 7, "caption": "A dog."}, {"id": 2, "image_id": 9, "caption": "An airplane."}]
    write(coco / "annotations/captions_val2017.json", {"images": images, "annotations": captions})
    metadata = MetadataCatalog.get("coco_2017_val")
    ids = metadata.thing_dataset_id_to_contiguous_id
    boxes = [
        {"id": key, "image_id": key, "category_id": category, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        for key, category, box in COCO_BOXES
    ]
    categories = [{"id": key, "name": metadata.thing_classes[number]} for key, number in ids.items()]
    truth = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    write(coco / "annotations/instances_val2017.json", truth)
    return tmp_path / "datasets"


def test_voc_captions_are_its_labels_joined(root):
    dicts = DatasetCatalog.get("voc_2007_trainval_captions")
    assert [entry["captions"] for entry in dicts] == [("aeroplane, dog",), ("aeroplane",)]
    assert not any("annotations" in entry for entry in dicts)


@pytest.mark.parametrize(
    ("name", "classes", "expected"),
    [
        ("voc_2007_trainval_captions", 20, [["aeroplane", "dog"], ["aeroplane"]]),
        ("coco_2017_val_captions", 80, [["dog"], ["airplane"]]),
    ],
)
def test_both_give_labels_to_train_on(root, tiny_config, name, classes, expected):
    cfg = tiny_config("default", "CAPDET.LABELS.USE_PHOTO", False)
    cfg.DATASETS.TRAIN = (name,)
    prepared = prepare(cfg)
    names = prepared.cfg.CAPDET.CLASSES
    assert len(names) == classes
    assert [[names[label] for label in entry["present"]] for entry in prepared.dicts] == expected


def test_importing_registers_them_under_detectron2_datasets(root, tmp_path):
    moved = shutil.move(root, tmp_path / "elsewhere")
    code = "import capdet_d2, detectron2.data as d; print(len(d.DatasetCatalog.get('coco_2017_val_captions')))"
    environment = os.environ | {"DETECTRON2_DATASETS": str(moved)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "2\n"


@pytest.mark.parametrize("name", ["coco_2014_train_captions", "voc_2012_train_captions"])
def test_missing_files_name_the_variable(root, name):
    with pytest.raises(CapdetError, match="DETECTRON2_DATASETS"):
        DatasetCatalog.get(name)


@pytest.mark.parametrize("content", ["<annotation>", "<annotation/>", voc_xml([("unicorn", 0, (1, 1, 2, 2))])])
def test_a_bad_annotation_is_named(root, content):
    write(root / "VOC2007/Annotations/000002.xml", content)
    with pytest.raises(CapdetError, match=r"000002\.xml"):
        DatasetCatalog.get("voc_2007_trainval_captions")


class Scripted(torch.nn.Module):
    """Answers with given boxes by image id. Its classes are dog, a class that no dataset has, and airplane."""

    def __init__(self, answers):
        super().__init__()
        self.answers = answers

    def forward(self, inputs):
        classes, boxes = map(torch.tensor, zip(*self.answers[inputs[0]["image_id"]], strict=True))
        found = {"pred_boxes": Boxes(boxes), "pred_classes": classes, "scores": torch.full((len(boxes),), 0.9)}
        return [{"instances": Instances((80, 100), **found)}]


def score(name, answers):
    cfg = load_config("plugins/r50_fpn", ["OUTPUT_DIR", "output"])
    cfg.CAPDET.CLASSES, cfg.DATASETS.TEST = ["dog", "wrench", "airplane"], (name,)
    return Trainer.test(cfg, Scripted(answers))["bbox"]


def test_detectron2s_coco_test_set(root):
    scores = score("coco_2017_val", {7: [(0, [10, 10, 50, 40]), (1, [0, 0, 9, 9])], 9: [(2, [0, 0, 9, 9])]})
    assert (scores["AP-dog"], scores["AP-airplane"], scores["AP50"]) == pytest.approx((100, 0, 50))


def test_sparse_category_ids_come_back_in_the_results(root):
    truth = json.loads((root / "coco/annotations/instances_val2017.json").read_text())
    truth["categories"] = [{"id": 90, "name": "dog"}, {"id": 1, "name": "kite"}, {"id": 7, "name": "aeroplane"}]
    for box, category in zip(truth["annotations"], (90, 7), strict=True):
        box["category_id"] = category
    write(root / "own.json", truth)
    register_box_dataset("sparse", root / "coco/val2017", root / "own.json")
    assert score("sparse", {7: [(0, [10, 10, 50, 40])], 9: [(2, [20, 10, 70, 60])]})["AP"] == pytest.approx(100)
    results = json.loads((root.parent / "output/inference/sparse/coco_instances_results.json").read_text())
    assert [(result["image_id"], result["category_id"]) for result in results] == [(7, 90), (9, 7)]


def test_detectron2s_voc_test_set_has_the_eleven_point_metric(root):
    answers = {"000001": [(0, [10, 10, 50, 40]), (2, [60, 20, 90, 70])], "000002": [(2, [20, 10, 70, 60])]}
    # All aeroplanes, and half of the dogs, which reaches 6 of the 11 recalls.
    assert score("voc_2007_test", answers)["AP50"] == pytest.approx(100 * (1 + 6 / 11) / 20)


def test_a_users_own_voc_folder(root):
    register_pascal_voc("own_voc", str(root / "VOC2007"), "test", 2012, ("dog", "cat", "aeroplane"))
    loader = Trainer.build_test_loader(load_config("plugins/r50_fpn"), "own_voc")
    assert [batch[0]["image_id"] for batch in loader] == list(VOC_PHOTOS)


def test_captions_are_no_test_set(root):
    with pytest.raises(CapdetError, match="no boxes"):
        score("voc_2007_trainval_captions", {})

import json
import re
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from torchvision.ops import box_convert, box_iou

from capdet_d2.scenes import dataset, write_scenes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, 60, seed=0)
    return folder


def test_captions_name_exactly_the_classes_that_are_boxed(folder):
    instances, captions = COCO(folder / "instances.json"), COCO(folder / "captions.json")
    classes = (folder / "classes.txt").read_text().split()
    seen = set()
    for photo in instances.imgs.values():
        with Image.open(folder / "images" / photo["file_name"]) as image:
            assert image.size == (photo["width"], photo["height"])
        boxed = {instances.cats[box["category_id"]]["name"] for box in instances.imgToAnns[photo["id"]]}
        seen |= boxed
        assert len(captions.imgToAnns[photo["id"]]) == 2
        for entry in captions.imgToAnns[photo["id"]]:
            assert {name for name in classes if re.search(rf"\b{name}s?\b", entry["caption"].lower())} == boxed
    assert seen == set(classes)


def test_scenes_hold_up_to_three_things_that_hardly_overlap(folder):
    instances = COCO(folder / "instances.json")
    counts = Counter(len(instances.imgToAnns[photo]) for photo in instances.imgs)
    assert set(counts) == {0, 1, 2, 3}
    for boxes in filter(None, instances.imgToAnns.values()):
        corners = box_convert(torch.tensor([box["bbox"] for box in boxes]), "xywh", "xyxy")
        assert box_iou(corners, corners).triu(1).max() < 0.15


def test_a_box_is_tight_around_what_was_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "draw_backdrop", lambda size, rng: (Image.new("RGB", size), "on black"))
    write_scenes(tmp_path, 15, seed=1)
    instances = COCO(tmp_path / "instances.json")
    for number, boxes in instances.imgToAnns.items():
        with Image.open(tmp_path / "images" / instances.imgs[number]["file_name"]) as image:
            drawn = image.convert("L").point(lambda level: 255 * (level > 25)).getbbox()
        x, y, width, height = np.array([box["bbox"] for box in boxes]).T
        assert drawn == pytest.approx((x.min(), y.min(), (x + width).max(), (y + height).max()), abs=3)


def test_the_seed_alone_decides_a_scene(tmp_path):
    def first_scene(name, count, seed):
        write_scenes(tmp_path / name, count, seed)
        caption = json.loads((tmp_path / name / "captions.json").read_text())["annotations"][0]
        return (tmp_path / name / "images" / "00001.jpg").read_bytes(), caption

    assert first_scene("a", 1, 5) == first_scene("b", 3, 5) != first_scene("c", 1, 6)


def test_rows_show_touching_things_of_one_class_inside_the_scene(tmp_path):
    write_scenes(tmp_path, 30, seed=3, rows=True)
    boxes = json.loads((tmp_path / "instances.json").read_text())["annotations"]
    for number in range(2, 31, 3):
        own = [box for box in boxes if box["image_id"] == number]
        (x, _, width, _), (next_x, *_), (last_x, _, last_width, _) = (own[i]["bbox"] for i in (0, 1, -1))
        assert len({box["category_id"] for box in own}) == 1
        assert 0 < x < next_x < x + width and last_x + last_width < 400

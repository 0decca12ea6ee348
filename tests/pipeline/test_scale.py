"""Work on many photos holds few of them at a time."""

import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from detectron2.data import DatasetCatalog

from capdet_d2 import CapdetError, prepare, text
from capdet_d2.data.coco_format import CocoBox, coco_file, write_coco
from capdet_d2.outputs.training_boxes import read_training_boxes
from capdet_d2.pipeline import views
from capdet_d2.pipeline.words import Labelled
from capdet_d2.report import gallery
from capdet_d2.storage.files import digest
from capdet_d2.storage.sequences import Lazy

NAMES = {1: "cup", 2: "jar"}


def image(number):
    own = {"file_name": f"{number}.jpg", "path": f"/photos/{number}.jpg", "width": 64, "height": 48}
    return own | {"captions": ["a cup " * 50], "labels": [1 + (number == 7)], "held_out": number % 9 == 0}


def boxes(number):
    return [CocoBox(1, [number, 0.1, 2.5, 3], score=0.5, segmentation=[[number / 3] * 60])] * (number % 3)


def run_with(path):
    info = SimpleNamespace(classes=NAMES, format=2)
    return SimpleNamespace(pseudo_boxes_file=path, finished_info=lambda: info)


def test_a_record_is_written_and_read_in_a_small_part_of_its_size(tmp_path):
    path, peaks, sizes = tmp_path / "boxes.json", [], []
    for count in (500, 2000):
        tracemalloc.start()
        write_coco(path, Lazy(image, range(count)), map(boxes, range(count)), NAMES)
        photos = read_training_boxes(run_with(path))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        sizes.append(path.stat().st_size)
    assert peaks[1] - peaks[0] < (sizes[1] - sizes[0]) / 4
    whole = coco_file(list(map(image, range(count))), map(boxes, range(count)), NAMES)
    assert path.read_text() == json.dumps(whole) + "\n"
    assert [[(box.bbox, box.segmentation) for box in own.boxes] for own in photos] == [
        [(box.bbox, box.segmentation) for box in boxes(number)] for number in range(count)
    ]


@pytest.mark.parametrize(("encoding", "name"), [("utf-8", "é.jpg"), ("utf-8", "\udcff.jpg"), ("utf-8-sig", "a.jpg")])
def test_a_record_is_read_in_any_order_and_with_any_name(tmp_path, encoding, name):
    content = coco_file([image(0), image(1), image(2) | {"file_name": name}], map(boxes, (1, 0, 2)), NAMES)
    content["annotations"].insert(1, content["annotations"].pop(0))
    (tmp_path / "boxes.json").write_text(json.dumps(content, sort_keys=True), encoding)
    photos = read_training_boxes(run_with(tmp_path / "boxes.json"))
    assert [(own.file_name, len(own.boxes)) for own in photos] == [("0.jpg", 1), ("1.jpg", 0), (name, 2)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda own: own[:-30],
        lambda own: own.replace('"annotations"', '"a"'),
        lambda own: own.replace('"id": 2', '"id": 5'),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, damage):
    (tmp_path / "boxes.json").write_text(damage(json.dumps(coco_file([image(0), image(1)], map(boxes, (0, 1)), NAMES))))
    with pytest.raises(CapdetError, match=r"boxes\.json is (damaged|not valid JSON)"):
        read_training_boxes(run_with(tmp_path / "boxes.json"))


def test_the_reports_sample_keeps_a_rare_class(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_PHOTOS", 10)
    write_coco(tmp_path / "boxes.json", Lazy(image, range(300)), map(boxes, range(300)), NAMES)
    sample = gallery._sample(read_training_boxes(run_with(tmp_path / "boxes.json")))
    assert len(sample) == 10
    assert "7.jpg" in [own.file_name for own in sample]
    assert any(own.held_out for own in sample)


def test_views_are_drawn_from_a_bounded_choice_of_photos(monkeypatch):
    monkeypatch.setattr(views, "MOST_VIEWED", 20)
    photos = [{"digest": digest(number), "width": 64, "height": 48} for number in range(200)]
    encoder = SimpleNamespace(patches=12, patch_size=14)
    many, few = (views.draw_views(encoder, photos, count, 1.0) for count in (20, 5))
    shown = {piece.photo["digest"] for view in many for piece in view.pieces}
    assert shown == set(sorted(own["digest"] for own in photos)[:20])
    assert {view.digest for view in few} < {view.digest for view in many}


@pytest.mark.parametrize("seed", range(5))
def test_the_key_of_the_mentions_is_their_digest(seed):
    strength = np.random.default_rng(seed).integers(text.DENIED, text.NAMED + 1, (9, 1 + seed), np.int8)
    labelled = Labelled(text.Mentions([], strength, {}), strength, {}, "")
    assert labelled.strength_key == digest(strength.tobytes(), strength.shape)


def test_users_get_plain_lists_and_training_sees_their_changes(tiny_config):
    cfg = tiny_config("default", "CAPDET.LABELS.HELD_OUT", 0.0)
    prepared = prepare(cfg)
    dicts = prepared.training_dicts()
    assert type(dicts) is list
    assert [own["annotations"] for own in dicts] == [own["annotations"] for own in prepared.lessons()]
    del DatasetCatalog.get("scenes")[20:]
    cfg.CAPDET.DATASETS = []
    assert len(prepare(cfg).dicts) == 20

"""Exports that come back from labelling tools."""

import json
import random
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from capdet_d2.errors import CapdetError
from capdet_d2.export.datasets import Layout, write_annotations, write_dataset
from capdet_d2.outputs.training_boxes import BoxedPhoto, TrainingBox
from capdet_d2.readers import read_boxes
from capdet_d2.readers.box_marks import ODDS, are_marked, has_mark, with_mark
from capdet_d2.storage.corrections import Correction, NamedBox, editing_corrections, read_corrections
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.ownership import Manifest

from . import labelling_tools as tools

NAMES = ["cat", "dog"]
FILES = ["day 1/a.jpg", "day 2/a.jpg", "turned.jpg", "b (1).webp", "c.webp", "c.jpg", "d.png", "e.jpg", "empty.jpg"]
SIZE, DRAWN = (320, 240), [250, 180, 40, 30]
each_tool = pytest.mark.parametrize("tool", tools.CVAT + tools.LABEL_STUDIO)


@pytest.fixture(autouse=True)
def no_earlier_exports(tmp_path, monkeypatch, request):
    if not {"run", "tiny_settings"} & set(request.fixturenames):
        monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def sent(tmp_path, save_turned):
    """Photos with a guessed cat and dog each, and their COCO export."""
    rng, photos, images = np.random.default_rng(0), [], tmp_path / "photos"
    for name in FILES:
        pixels = Image.fromarray(rng.integers(0, 255, (3, 4, 3), np.uint8)).resize(SIZE)
        save_turned(pixels, 6 if name == "turned.jpg" else 1, images / name)
        places = [rng.uniform(20, 60, 4) + np.array([110 * label, 0, 0, 0]) for label in (0, 1)]
        boxes = [TrainingBox(label, own.round(2).tolist(), 0.5, False) for label, own in enumerate(places)]
        photos.append(
            BoxedPhoto(name, images / name, SIZE, [], [], name == "turned.jpg", [] if "empty" in name else boxes)
        )
    write_dataset(photos, NAMES, Layout("coco"), tmp_path / "out")
    return SimpleNamespace(photos=photos, images=images, task=imported(tmp_path / "out"), folder=tmp_path / "out")


def imported(folder):
    return boxes_by_path(folder / "annotations/instances_default.json", folder / "images")


def boxes_by_path(file, images):
    coco = COCO(file)
    return {
        images / image["file_name"]: [
            (coco.cats[box["category_id"]]["name"], box["bbox"]) for box in coco.imgToAnns[key]
        ]
        for key, image in coco.imgs.items()
    }


def told(collection):
    """File name -> right boxes, wrong boxes, and whether it is complete."""

    def rows(boxes):
        return [(collection.categories[box.category_id], pytest.approx(box.xywh, abs=2)) for box in boxes]

    return {own.photo.file_name: (rows(own.boxes), rows(own.rejected), own.complete) for own in collection.photos}


def edit(task):
    """Moves, renames, deletes, draws and confirms, each in a photo of its own. Returns what that tells."""
    _, moved, renamed, deleted, drawn, _, confirmed, *_ = task.values()
    moved[0] = ("cat", [value + 5 for value in moved[0][1]])
    renamed[1] = ("cat", renamed[1][1])
    expected = {FILES[1]: (moved[:1], [], False), FILES[2]: (renamed[1:], [], False)}
    expected |= {FILES[3]: ([], [deleted.pop()], False), FILES[4]: ([("owl", DRAWN)], [], False)}
    expected[FILES[6]] = (list(confirmed), [], True)
    drawn.append(("owl", DRAWN))
    confirmed.append(("capdet-complete", [1, 1, 9, 9]))
    return expected


@each_tool
def test_only_changes_count_and_they_reach_the_originals(sent, tool, tmp_path):
    assert read_boxes(tool(sent.task, tmp_path / "untouched"), sent.images).photos == []
    expected = edit(sent.task)
    collection = read_boxes(tool(sent.task, tmp_path / "back"), sent.images, purpose="training")
    assert told(collection) == expected
    assert all(own.photo.path == sent.images / own.photo.file_name for own in collection.photos)
    assert (sorted(collection.categories.values()), collection.splits.left_out) == (["cat", "dog", "owl"], [])
    assert (
        "4 edited, 1 confirmed" in collection.summary() and "3 moved, renamed or drawn, 1 del" in collection.summary()
    )


@pytest.mark.parametrize("tool", [tools.cvat_coco_with_images, tools.studio_yolo])
def test_on_another_computer_the_marks_tell_all_but_deletions(sent, tool, tmp_path):
    shutil.rmtree(tmp_path / "cache")
    expected = edit(sent.task)
    del expected[FILES[3]]
    collection = read_boxes(tool(sent.task, tmp_path / "back"), sent.images)
    assert told(collection) == expected
    assert "no record" in collection.summary()


@each_tool
def test_a_person_s_boxes_on_the_same_photos_are_all_true(sent, tool, tmp_path):
    rng = random.Random(0)
    own = {
        path: [(name, [round(v) + rng.choice([-1, 0, 1]) for v in bbox]) for name, bbox in boxes]
        for path, boxes in sent.task.items()
    }
    own = {path: boxes for path, boxes in own.items() if boxes and path.stem not in ("c", "c_2")}
    collection = read_boxes(tool(own, tmp_path / "back"), sent.images)
    assert [(len(entry.boxes), entry.complete) for entry in collection.photos] == [(2, True)] * 6
    assert all(entry.photo.path.is_relative_to(sent.images) for entry in collection.photos) and not collection.notes


@each_tool
def test_an_emptied_photo_rejects_its_boxes_unless_the_task_may_be_unfinished(sent, tool, tmp_path):
    first = next(iter(sent.task))
    deleted, sent.task[first] = sent.task[first], []
    is_unknown = tool in (tools.studio_coco, tools.studio_yolo, tools.studio_voc)
    expected = {} if is_unknown else {FILES[0]: ([], deleted, False)}
    assert told(read_boxes(tool(sent.task, tmp_path / "back"), sent.images)) == expected


def test_submitting_in_label_studio_confirms(sent, tmp_path):
    (first, boxes), (second, _), third, fourth, *_ = sent.task.items()
    tasks = [tools.studio_task(first, boxes, lead_time=3.5), tools.studio_task(second, [], lead_time=2)]
    tasks += [
        tools.studio_task(*third, was_cancelled=True, lead_time=1),
        tools.studio_task(*fourth) | {"annotations": []},
    ]
    tools.put(tmp_path / "tasks.json", tasks)
    collection = read_boxes(tmp_path / "tasks.json", sent.images)
    assert told(collection) == {FILES[0]: (boxes, [], True), FILES[1]: ([], sent.task[second], True)}
    assert len(collection.skipped) == 2


def test_a_turned_rectangle_gives_the_box_around_it(sent, tmp_path):
    task = tools.studio_task(sent.folder / "images/e.jpg", [("cat", [100, 50, 40, 20])])
    task["annotations"][0]["result"][0]["value"]["rotation"] = 90
    tools.put(tmp_path / "tasks.json", [task])
    assert read_boxes(tmp_path / "tasks.json", sent.images).photos[0].boxes[0].xywh == pytest.approx([80, 50, 20, 40])


@pytest.mark.parametrize("layout", [Layout("coco"), Layout("yolo"), Layout("yolo", True), Layout("coco", True, True)])
@pytest.mark.parametrize("has_record", [True, False])
def test_a_list_confirms_photos_of_an_export_in_place(sent, tmp_path, layout, has_record):
    def outlined(box):
        x, y, width, height = np.round(box.bbox, 1).tolist()
        return box._replace(segmentation=[[x + 3, y + 3, x + width - 3, y + 5, x + 6, y + height - 3]])

    photos = [replace(photo, boxes=list(map(outlined, photo.boxes))) for photo in sent.photos]
    write_dataset(photos, NAMES, layout, tmp_path / "own")
    if not has_record:
        shutil.rmtree(tmp_path / "cache")
    assert read_boxes(tmp_path / "own", sent.images, purpose="training").photos == []
    (tmp_path / "own/complete.txt").write_text("day 1_a.jpg\nday 2/a.jpg\nempty")
    confirmed = read_boxes(tmp_path / "own", sent.images).photos
    expected = [(FILES[0], 2, True), (FILES[1], 2, True), ("empty.jpg", 0, True)]
    assert [(own.photo.file_name, len(own.boxes), own.complete) for own in confirmed] == expected
    (tmp_path / "own/complete.txt").write_text("typo.jpg")
    with pytest.raises(CapdetError, match="typo"):
        read_boxes(tmp_path / "own", sent.images)


def test_boxes_that_another_export_left_out_are_not_deleted_ones(sent, tmp_path):
    write_dataset([replace(own, boxes=own.boxes[:1]) for own in sent.photos], NAMES, Layout("coco"), tmp_path / "cats")
    for folder in (sent.folder, tmp_path / "cats"):
        assert read_boxes(tools.cvat_coco(imported(folder), tmp_path / "back"), sent.images).photos == []


@pytest.mark.parametrize("decimals", [0, 1, 2])
@pytest.mark.parametrize("tool", [tools.cvat_coco, tools.cvat_darknet, tools.studio_voc])
def test_a_run_s_own_file_is_not_a_narrower_export_with_drawn_boxes(sent, tool, decimals, tmp_path):
    def rounded(box):
        return box._replace(bbox=np.round(box.bbox, decimals).tolist())

    shutil.rmtree(tmp_path / "cache")
    photos = [replace(own, boxes=list(map(rounded, own.boxes))) for own in sent.photos if own.path.stem[0] in "bde"][:3]
    own_file = tmp_path / "run/pseudo_boxes.json"
    write_annotations(own_file, photos, NAMES, Manifest(own_file.parent))
    write_dataset([replace(own, boxes=own.boxes[:1]) for own in photos], NAMES, Layout("coco"), tmp_path / "cats")
    assert read_boxes(own_file, sent.images).photos == []
    back = tool(boxes_by_path(own_file, sent.images), tmp_path / "back")
    assert read_boxes(back, sent.images, run=own_file.parent).photos == []

    drawn = {path: [*boxes, ("dog", DRAWN)] for path, boxes in imported(tmp_path / "cats").items()}
    collection = read_boxes(tool(drawn, tmp_path / "drawn"), sent.images, run=own_file.parent)
    assert list(told(collection).values()) == [([("dog", DRAWN)], [], False)] * 3


def test_renaming_a_whole_label_confirms_nothing(sent, tmp_path):
    task = {path: [(name.replace("dog", "hound"), bbox) for name, bbox in own] for path, own in sent.task.items()}
    assert read_boxes(tools.cvat_coco(task, tmp_path / "back"), sent.images).photos == []


def test_real_boxes_stay_real_even_if_they_once_were_ours(sent, tmp_path):
    accepted = [TrainingBox(NAMES.index(name), bbox, None, False) for name, bbox in next(iter(sent.task.values()))]
    photos = [replace(sent.photos[0], boxes=accepted, checked=[0, 1]), *sent.photos[1:]]
    write_dataset(photos, NAMES, Layout("coco"), tmp_path / "again")
    back = tools.cvat_coco(task := imported(tmp_path / "again"), tmp_path / "back")
    assert read_boxes(back, sent.images).photos == []
    assert told(read_boxes(back, sent.images, purpose="training")) == {FILES[0]: (next(iter(task.values())), [], True)}


def test_the_first_release_s_yolo_export_is_not_truth(sent, tmp_path):
    shutil.rmtree(tmp_path / "cache")
    tools.put(tmp_path / "old/labels/.capdet-export", "")
    tools.put(tmp_path / "old/labels/e.txt", "0 0.5 0.5 0.25 0.25")
    tools.put(tmp_path / "old/data.yaml", "names: [cat]")
    assert read_boxes(tmp_path / "old", sent.images).photos == []
    tools.put(tmp_path / "old/complete.txt", "e.jpg")
    assert told(read_boxes(tmp_path / "old", sent.images)) == {"e.jpg": ([("cat", [120, 90, 80, 60])], [], True)}


def test_marks_are_small_and_chance_makes_no_export():
    rng, boxes = random.Random(0), []
    for _ in range(2000):
        left, top = rng.choice([0, rng.uniform(0, 300)]), rng.uniform(0, 200)
        boxes.append(box := (left, top, rng.choice([320, rng.uniform(left + 1, 320)]), rng.uniform(top + 1, 240)))
        marked = with_mark("cat", box, SIZE)
        assert has_mark("Cat", marked) and not has_mark("cat", with_mark("cat", marked, SIZE, wanted=False))
        assert marked == pytest.approx(box, abs=0.036) and min(marked) >= 0 and marked[2] <= 320
    by_chance = [box for box in boxes if has_mark("cat", box)]
    assert 0.5 < len(by_chance) * ODDS / len(boxes) < 1.5
    assert not any(are_marked(("cat", box) for box in boxes[start : start + 10]) for start in range(len(boxes)))
    assert not are_marked(("cat", box) for box in boxes + by_chance[:1] * 500)  # As from a camera that stands still.


def test_a_run_s_own_boxes_are_no_truth(capdet, refusal, run, train_scenes, tmp_path):
    images, scores = train_scenes / "images", [box["score"] for box in COCO(run / "pseudo_boxes.json").anns.values()]
    # The boxes that an export leaves out must not look like drawn ones.
    capdet("export", run, "--format", "coco", "--threshold", np.median(scores), "--output", tmp_path / "half.json")
    assert read_boxes(run / "pseudo_boxes.json", images).photos == []
    back = tools.cvat_coco(boxes_by_path(run / "pseudo_boxes.json", images), tmp_path / "back")
    assert "no photo that a person boxed" in refusal("evaluate", run, "--images", images, "--instances", back)
    assert len(read_boxes(train_scenes / "instances.json", images, run=run).photos) == 150


def test_export_takes_the_most_useful_photos_of_some_classes(capdet, refusal, run, train_scenes, tmp_path):
    export = ["export", run, "--format", "coco", "--images", train_scenes / "images"]
    first, second, *others = (own["name"] for own in json.loads((run / "run.json").read_text())["classes"])
    capdet(*export, "--photos", 2 + len(others), "--output", tmp_path / "few")
    few = imported(tmp_path / "few")
    assert len(few) == 2 + len(others) and len(tools.labels_of(few)) >= len(few) - 1
    (tmp_path / "wanted.txt").write_text(second.upper())
    export += ["--classes", tmp_path / "wanted.txt", "--output"]
    capdet(*export, tmp_path / "some", "--photos", 5)
    some = imported(tmp_path / "some")
    assert (len(some), tools.labels_of(some)) == (5, [second])
    (tmp_path / "some/complete.txt").write_text("*")
    confirmed = read_boxes(tmp_path / "some", train_scenes / "images")
    assert (len(confirmed.photos), list(confirmed.categories.values())) == (5, [second])  # Complete for it alone.
    (tmp_path / "wanted.txt").write_text("zeppelin")
    assert first in refusal(*export, tmp_path / "none")


def test_corrections_are_true_and_find_renamed_photos(sent, tmp_path):
    accepted = [NamedBox(name, tuple(bbox)) for name, bbox in next(iter(sent.task.values()))]
    with editing_corrections(tmp_path / "corrections.json") as corrections:
        corrections[file_digest(sent.photos[0].path)] = Correction(FILES[0], *SIZE, accepted)
    sent.photos[0].path.rename(sent.images / "renamed.jpg")
    (entry,) = read_boxes(tmp_path / "corrections.json", sent.images).photos
    assert (entry.photo.file_name, len(entry.boxes), entry.complete) == ("renamed.jpg", 2, False)
    assert read_boxes(tmp_path / "corrections.json", sent.images, purpose="evaluation").photos == []


@pytest.mark.parametrize(
    "tool", [tools.cvat_coco_with_images, tools.cvat_ultralytics, tools.studio_coco, tools.studio_yolo]
)
def test_an_update_changes_exactly_the_edited_photos(capdet, odd_run, tool, tmp_path):
    photos, run = odd_run[0] / "photos", shutil.copytree(odd_run[0] / "run", tmp_path / "run")
    capdet("export", run, "--format", "coco", "--threshold", 0, "--output", tmp_path / "out")
    task = imported(tmp_path / "out")
    moved, thinned, confirmed, *_ = (path for path, boxes in task.items() if len(boxes) > 1)
    name, (x, y, width, height) = task[moved][0]
    task[moved][0] = name, [x + 3, y + 3, width - 3, height - 3]
    deleted, count = task[thinned].pop(), len(task[confirmed])
    task[confirmed].append(("capdet-complete", DRAWN))
    capdet("update", run, "--boxes", tool(task, tmp_path / "back"))
    corrections = read_corrections(run / "corrections.json")
    digests = [file_digest(photos / path.name.replace("_", "/", 1)) for path in (moved, thinned, confirmed)]
    assert set(corrections) == set(digests)
    counts = [(len(own.boxes), len(own.rejected), own.complete) for own in map(corrections.get, digests)]
    assert counts == [(1, 0, False), (0, 1, False), (count, 0, True)]
    assert corrections[digests[0]].boxes[0][:2] == (name, pytest.approx(task[moved][0][1], abs=0.01))
    assert corrections[digests[1]].rejected[0][:2] == (deleted[0], pytest.approx(deleted[1]))
    learned = COCO(run / "pseudo_boxes.json")
    real = {learned.imgs[box["image_id"]]["digest"] for box in learned.anns.values() if "score" not in box}
    assert (len(learned.imgs), real) == (24, {digests[0], digests[2]})


def test_coarse_rounding_is_no_edit(sent, tmp_path):
    tools.put(tmp_path / "tenths.json", tools.coco(sent.task, lambda path: path.name, 1, 1, {}))
    tools.put(tmp_path / "yolo/classes.txt", "\n".join(NAMES))
    for path, boxes in sent.task.items():
        tools.put(tmp_path / f"yolo/{path.stem}.txt", tools.yolo(path, boxes, NAMES, ".4f"))
    assert [read_boxes(tmp_path / name, sent.images).photos for name in ("tenths.json", "yolo")] == [[], []]

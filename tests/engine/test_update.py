import json
import shutil

import pytest

from capdet_d2 import CapdetError, Detector, cli
from capdet_d2.storage import swapping
from capdet_d2.storage.corrections import Correction, NamedBox, editing_corrections, read_corrections
from capdet_d2.storage.run_folder import RunFolder


def train(data, output, settings, *flags):
    inputs = "--images", data / "images", "--captions", data / "captions.json", "--classes", data / "classes.txt"
    cli.main(["train", *map(str, (*inputs, "--output", output, *flags)), *settings])
    return RunFolder(output)


def update(run, *flags):
    cli.main(["update", str(run.path), *map(str, flags)])


@pytest.fixture
def data(val_scenes, tmp_path):
    return shutil.copytree(val_scenes, tmp_path / "data")


@pytest.fixture
def settings(tiny_settings):
    return [*tiny_settings, "CAPDET.LABELS.HELD_OUT", "0"]


@pytest.fixture
def run(data, settings, tmp_path):
    return train(data, tmp_path / "run", settings)


def record(run):
    """Each photo's image and boxes, by its file's name."""
    content = json.loads(run.pseudo_boxes_file.read_text())
    names = {own["id"]: own["name"] for own in content["categories"]}
    boxes = [box | {"name": names[box["category_id"]]} for box in content["annotations"]]
    return {
        image["file_name"]: image | {"boxes": [box for box in boxes if box["image_id"] == image["id"]]}
        for image in content["images"]
    }


def real(image):
    return [(box["name"], box["bbox"]) for box in image["boxes"] if "score" not in box]


def tell(run, name, **told):
    image = record(run)[name]
    with editing_corrections(run.corrections_file) as corrections:
        corrections[image["digest"]] = Correction(name, image["width"], image["height"], **told)


def some_boxes(data, photos, names=None):
    truth = json.loads((data / "instances.json").read_text())
    truth["images"] = truth["images"][:photos]
    truth["categories"] = [own for own in truth["categories"] if not names or own["name"] in names]
    ids = [own["id"] for own in truth["categories"]]
    truth["annotations"] = [b for b in truth["annotations"] if b["image_id"] <= photos and b["category_id"] in ids]
    (data / "few.json").write_text(json.dumps(truth))
    return data / "few.json"


@pytest.mark.parametrize("config", ["default", "pure"])
def test_each_kind_of_correction_is_learned_and_can_be_taken_back(data, settings, tmp_path, config, capsys):
    run = train(data, tmp_path / "run", settings, "--config-file", config)
    before, model = record(run), run.model_file.read_bytes()
    wrong = before["00002.jpg"]["boxes"][0]
    tell(run, "00001.jpg", boxes=[NamedBox("house", (5, 5, 40, 30))], complete=True)
    tell(run, "00002.jpg", rejected=[NamedBox(wrong["name"], tuple(wrong["bbox"]))])
    tell(run, "00003.jpg", boxes=[NamedBox("zeppelin", (1, 2, 9, 9))])
    update(run)
    after = record(run)
    assert [(box["name"], box["bbox"]) for box in after["00001.jpg"]["boxes"]] == [("house", [5, 5, 40, 30])]
    assert after["00001.jpg"]["captions"] == before["00001.jpg"]["captions"]
    assert (wrong["name"], wrong["bbox"]) not in [(box["name"], box["bbox"]) for box in after["00002.jpg"]["boxes"]]
    assert real(after["00003.jpg"]) == [("zeppelin", [1, 2, 9, 9])]
    assert len(after["00003.jpg"]["boxes"]) > 1
    assert "zeppelin (new)" in capsys.readouterr().out
    assert Detector.load(run.path).classes == [*Detector.load(run.path / "earlier").classes, "zeppelin"]
    updated = run.model_file.read_bytes()
    update(run)
    assert "nothing was computed" in capsys.readouterr().err
    update(run, "--undo")
    assert (run.model_file.read_bytes(), record(run)) == (model, before)
    assert len(read_corrections(run.corrections_file)) == 3
    update(run, "--undo")
    assert run.model_file.read_bytes() == updated


def test_a_withdrawn_correction_is_forgotten_and_given_boxes_are_not(data, settings, tmp_path):
    run = train(data, tmp_path / "run", settings, "--boxes", some_boxes(data, 2))
    given = real(record(run)["00001.jpg"])
    tell(run, "00001.jpg", boxes=[NamedBox("tree", (0, 0, 8, 8))])
    tell(run, "00005.jpg", complete=True)
    update(run)
    assert sorted(real(record(run)["00001.jpg"])) == sorted([*given, ("tree", [0, 0, 8, 8])])
    assert not record(run)["00005.jpg"]["boxes"]
    tell(run, "00005.jpg")
    update(run)
    assert record(run)["00005.jpg"]["boxes"]
    assert real(record(run)["00002.jpg"])


def test_overwriting_keeps_the_corrections_and_learns_them(run, data, settings):
    tell(run, "00001.jpg", boxes=[NamedBox("house", (5, 5, 40, 30))], complete=True)
    told = run.corrections_file.read_bytes()
    train(data, run.path, settings, "--overwrite")
    assert run.corrections_file.read_bytes() == told
    assert real(record(run)["00001.jpg"]) == [("house", [5, 5, 40, 30])]


def test_boxes_of_one_class_say_nothing_about_the_others(run, data):
    before = record(run)
    update(run, "--boxes", some_boxes(data, 24, ["house"]))
    for name, image in record(run).items():
        assert all(("score" in box) == (box["name"] != "house") for box in image["boxes"])
        assert len(image["labels"]) >= len(before[name]["labels"]) - 1


def test_new_photos_bring_their_new_class_and_only_they_are_encoded(run, train_scenes, tmp_path, capsys):
    new = tmp_path / "new"
    new.mkdir()
    for number in range(1, 9):
        shutil.copy(train_scenes / f"images/{number:05d}.jpg", new / f"n{number}.jpg")
        (new / f"n{number}.txt").write_text("a zeppelin above a house")
    update(run, "--images", new, "--json")
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [change["name"] for change in lines[-1]["changes"] if not change["before"]] == ["zeppelin"]
    assert all(line["total"] - line["done"] <= 8 for line in lines[:-1] if line["stage"] == "features")
    assert len(record(run)) == 32
    assert "zeppelin" in [box["name"] for box in record(run)["n3.jpg"]["boxes"]]


def test_both_models_are_measured_on_the_same_held_out_photos(train_scenes, tiny_settings, tmp_path):
    run = train(train_scenes, tmp_path / "run", tiny_settings)
    held = {name for name, image in record(run).items() if image["held_out"]}
    update(run, "--boxes", train_scenes / "instances.json")
    images = [image for image in record(run).values() if image["held_out"]]
    assert held == {image["file_name"] for image in images}
    for change in json.loads(run.changes_file.read_text()):
        true = sum(name == change["name"] for image in images for name, _ in real(image))
        assert change["before"]["checked_boxes"] == change["after"]["checked_boxes"] == true
    assert sum(entry.checked_boxes for entry in run.info().classes) >= len(held) > 0


def test_moved_photos_are_asked_for(run, data):
    tell(run, "00001.jpg", complete=True)
    moved = (data / "images").rename(data / "elsewhere")
    with pytest.raises(SystemExit, match="give their folder as --images"):
        update(run)
    (moved / "00002.txt").write_text("a note that the training did not read")
    captions = record(run)["00002.jpg"]["captions"]
    update(run, "--images", moved)
    assert record(run)["00001.jpg"]["path"] == str(moved / "00001.jpg")
    assert record(run)["00002.jpg"]["captions"] == captions


@pytest.mark.parametrize("copies", range(0, 18, 3))
def test_an_update_that_is_killed_while_it_swaps_loses_neither_model(run, monkeypatch, copies):
    before, copy_file, left = run.model_file.read_bytes(), swapping._copy_file, iter(range(copies))
    tell(run, "00001.jpg", complete=True)

    def dying(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        copy_file(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(swapping, "_copy_file", dying)
        update(run)
    try:
        Detector.load(run.path)
        assert run.model_file.read_bytes() == before
    except CapdetError as error:
        assert "run capdet update again" in str(error)
    update(run)
    assert Detector.load(run.path).classes
    assert not record(run)["00001.jpg"]["boxes"]
    assert (run.path / "earlier/model.safetensors").read_bytes() == before


def test_there_is_nothing_to_undo_at_first_and_a_folder_of_the_user_s_is_left_alone(run):
    with pytest.raises(SystemExit, match="no earlier model"):
        update(run, "--undo")
    (run.path / "earlier").mkdir()
    (run.path / "earlier/config.yaml").write_text("mine")
    tell(run, "00001.jpg", complete=True)
    with pytest.raises(SystemExit, match="is in the way"):
        update(run)

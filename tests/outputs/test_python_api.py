import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.structures import Instances
from PIL import Image

from capdet_d2 import CapdetError, Detector
from capdet_d2.config_files import load_config
from capdet_d2.outputs.sources import find_sources
from capdet_d2.storage.files import write_text
from capdet_d2.storage.ownership import Manifest


def test_one_call_trains_reports_and_gives_the_detector(val_scenes, tiny_settings, tmp_path, capsys):
    inputs = val_scenes / "images", str(val_scenes / "captions.json")
    options = {"output": tmp_path, "classes": {"house": "home", "tree": []}, "overrides": tiny_settings}
    detector = Detector.train(*inputs, **options)
    assert [(entry.name, entry.synonyms) for entry in detector.info.classes] == [("house", ["home"]), ("tree", [])]
    assert "Used 24 photos" in capsys.readouterr().out
    assert (tmp_path / "report.html").is_file()
    assert Detector.train(*inputs, **options).thresholds == detector.thresholds
    assert "nothing was computed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": ["a.jpg"]}, "images must be a path"),
        ({"captions": {"a.jpg": "a dog"}}, "captions must be a path"),
        ({"classes": [1, 2]}, "classes must be"),
        ({"epochs": 3}, "no argument epochs"),
        ({"overrides": "cpu"}, "come as a dict"),
        ({"config": "nano"}, "no config nano"),
    ],
)
def test_wrong_arguments_to_train_are_named(tmp_path, arguments, message):
    with pytest.raises(CapdetError, match=message):
        Detector.train(**{"images": tmp_path, "output": tmp_path / "run"} | arguments)
    assert not list(tmp_path.iterdir())


def test_folders_and_patterns_give_results_that_know_their_photo(detector, lone_object, tmp_path, capsys):
    for name in ("b.jpg", "inner/a.jpg", "[c].jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(lone_object[0], tmp_path / name)
    (tmp_path / "broken.jpg").write_text("no photo")

    def names(photos):
        return [found.path.relative_to(tmp_path).as_posix() for found in detector.predict(photos)]

    assert names(tmp_path) == ["[c].jpg", "b.jpg", "inner/a.jpg"]
    assert "broken.jpg" in capsys.readouterr().err
    assert names(f"{tmp_path}/**/a.*") == ["inner/a.jpg"]
    assert names(tmp_path / "in*") == ["inner/a.jpg"]
    write_text(tmp_path / "found/pictures/a.jpg", "", Manifest(tmp_path / "found"))
    assert [source.name for source in find_sources([tmp_path / "**/a.jpg"])] == ["a.jpg"]
    assert names([tmp_path / "b.jpg", tmp_path / "[c].jpg", tmp_path / "b.jpg"]) == ["b.jpg", "[c].jpg", "b.jpg"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"photos": "nowhere"}, "no photo or folder nowhere"),
        ({"photos": "nowhere.jpg"}, "photo not found"),
        ({"photos": "nowhere/*.jpg"}, "no photo or video in"),
        ({"photos": None}, "in a NoneType"),
        ({"photos": torch.zeros(3, 8, 8)}, "in a Tensor"),
        ({"classes": [0]}, "list of names"),
        ({"threshold": "high"}, "from 0 to 1"),
        ({"threshold": {"house": 60}}, "from 0 to 1"),
        ({"threshold": {"hose": 0.5}}, "threshold for hose"),
        ({"tiles": 1.5}, "from 1 to 16"),
        ({"frame_step": 0}, "frame_step"),
        ({"track": True}, "needs a video"),
    ],
)
def test_wrong_arguments_to_predict_are_named(detector, lone_object, arguments, message):
    with pytest.raises(CapdetError, match=message):
        detector.predict(**{"photos": lone_object[0]} | arguments)


def test_a_class_may_have_its_own_threshold(capdet, small_run, detector, lone_object, tmp_path):
    path, name, _ = lone_object
    usual, strict = (detector.predict(path, threshold=own)[0].rows() for own in (None, {name: 1}))
    assert strict == [row for row in usual if row["label"] != name] != usual
    capdet("predict", small_run, path, "--output", tmp_path, "--threshold", 1, "--threshold", f"{name}=0")
    assert {row["label"] for row in json.loads((tmp_path / "predictions.json").read_text())} == {name}


def test_a_result_draws_crops_and_converts_itself(detector, lone_object):
    path, name, _ = lone_object
    (everything,) = detector.predict(path, threshold=0, masks=True)
    best = pickle.loads(pickle.dumps(everything[:1].to("cpu")))
    assert isinstance(best, Instances)
    (row,), (crop,), detections = best.rows(), best.crops(), best.to_supervision()
    assert (row["label"], Path(row["file_name"])) == (name, path)
    assert crop.size == pytest.approx(row["bbox"][2:], abs=2)
    assert detections.data["class_name"].tolist() == [name]
    assert (detections.mask == best.pred_masks.numpy()).all()
    is_changed = (np.asarray(best.draw()) != np.asarray(Image.open(path))).any(2)
    assert is_changed[detections.mask[0]].mean() > 0.99 > 0.2 > is_changed[~detections.mask[0]].mean()
    assert best._repr_png_().startswith(b"\x89PNG")
    nothing = everything[everything.scores > 1]
    assert (nothing.rows(), nothing.crops(), len(nothing.to_supervision())) == ([], [], 0)


def test_names_stay_text_in_a_notebook(odd_run):
    page = Detector.load(odd_run[0] / "run")._repr_html_()
    assert "&lt;b class" in page and "<b " not in page


def test_an_iterator_s_photo_is_answered_before_the_next_is_taken(detector):
    frames = iter([np.zeros((40, 40, 3), np.uint8)] * 3)
    next(detector.stream(frames))
    assert len(list(frames)) == 2


@pytest.mark.parametrize("base", ["large", "large.yaml", "configs/large.yaml"])
def test_a_base_may_name_a_shipped_config(tmp_path, base):
    (tmp_path / "large.yaml").write_text(f"_BASE_: {base}\nSEED: 7")
    assert load_config(tmp_path / "large.yaml") == load_config("large", ["SEED", 7])


def test_a_base_beside_the_file_comes_first_and_a_missing_one_is_named(tmp_path):
    (tmp_path / "mine.yaml").write_text("_BASE_: large.yaml")
    (tmp_path / "large.yaml").write_text("_BASE_: pure\nSEED: 7")
    assert load_config(tmp_path / "mine.yaml") == load_config("pure", ["SEED", 7])
    (tmp_path / "mine.yaml").write_text("_BASE_: huge")
    with pytest.raises(CapdetError, match="no config huge"):
        load_config(tmp_path / "mine.yaml")

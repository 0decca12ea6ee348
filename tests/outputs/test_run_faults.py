import json
import shutil

import huggingface_hub
import pytest
import torch
import yaml

from capdet_d2 import Detector


@pytest.fixture
def complaint(refusal, run, lone_object, tmp_path):
    return lambda: refusal("predict", run, lone_object[0], "--output", tmp_path / "out")


def test_a_moved_run_predicts_the_same_with_an_empty_cache(detector, run, lone_object, tmp_path, monkeypatch):
    (before,) = detector.predict(lone_object[0], threshold=0)
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / "empty"))
    moved = tmp_path / "élsewhere else"
    moved.mkdir()
    for name in ("run.json", "config.yaml", "model.safetensors", "maps.safetensors"):
        shutil.move(run / name, moved)
    (after,) = Detector.load(moved).predict(lone_object[0], threshold=0)
    assert len(before)
    assert torch.equal(before.pred_boxes.tensor, after.pred_boxes.tensor)
    assert torch.equal(before.scores, after.scores)


@pytest.mark.parametrize("name", ["model.safetensors", "maps.safetensors", "run.json", "config.yaml"])
@pytest.mark.parametrize("harm", ["cut short", "emptied", "deleted"])
def test_a_damaged_file_is_named(complaint, run, name, harm):
    content = (run / name).read_bytes()
    (run / name).unlink()
    if harm != "deleted":
        (run / name).write_bytes(content[: len(content) // 2 * (harm == "cut short")])
    assert name in complaint()


def test_one_changed_byte_of_the_weights_is_noticed(complaint, run):
    content = bytearray((run / "model.safetensors").read_bytes())
    content[len(content) // 2] ^= 1
    (run / "model.safetensors").write_bytes(content)
    assert "model.safetensors is damaged" in complaint()


def test_a_newer_format_asks_for_an_upgrade(refusal, complaint, run, tmp_path):
    (run / "run.json").write_text(json.dumps({"format": 99, "all": "new"}))
    for message in (complaint(), refusal("report", run), refusal("export", run, "--format=coco", "--output", tmp_path)):
        assert "format version 99" in message


def test_a_failed_download_names_the_model(complaint, run, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    settings = yaml.safe_load((run / "config.yaml").read_text())
    settings["CAPDET"]["ENCODER"]["REVISION"] = "f" * 40
    (run / "config.yaml").write_text(yaml.safe_dump(settings))
    assert f"Cannot load the model '{settings['CAPDET']['ENCODER']['NAME']}'" in complaint()

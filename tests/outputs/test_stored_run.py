"""A run folder of each format must go on opening, and predict what it did when it was stored.

format_N/ holds its text files. Its weights, and its encoder's, are drawn from a seed in the shapes of tensors.json.
Running this file stores today's format, if it has no folder yet. A stored folder never changes.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from safetensors.numpy import load_file, save_file

from capdet_d2 import cli, config
from capdet_d2.scenes import write_scenes
from capdet_d2.storage.migrations import FORMAT
from capdet_d2.storage.records import CHECKSUM, write_record
from capdet_d2.storage.run_folder import RunFolder

TEXT_FILES = ("run/run.json", "run/config.yaml", "encoder/config.json", "encoder/preprocessor_config.json")
WEIGHT_FILES = ("run/model.safetensors", "run/maps.safetensors", "encoder/model.safetensors")
BEST = 8


def stored(version):
    return Path(__file__).parent / f"format_{version}"


def draw_tensors(described):
    """From a shape, a float tensor; from text, its bytes; from a number, the checksum."""
    rng, tensors = np.random.RandomState(0), {}  # NumPy keeps this generator's stream fixed.
    for name, kind in described.items():
        if isinstance(kind, list):
            values = rng.standard_normal(kind) / (np.sqrt(np.prod(kind[1:])) if len(kind) > 1 else 10)
            is_scale = len(kind) == 1 and name.endswith(("weight", "std", "lambda1"))
            tensors[name] = (values / (10 if "deltas" in name or "bbox" in name else 1) + is_scale).astype(np.float32)
        else:
            tensors[name] = np.frombuffer(kind.encode(), np.uint8) if isinstance(kind, str) else np.array(kind)
    return tensors


def predict_here(folder):
    """The best boxes of the stored run, unpacked into the working folder."""
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    for file, described in json.loads((folder / "tensors.json").read_text()).items():
        save_file(draw_tensors(described), file)
    blocks = np.random.RandomState(1).randint(256, size=(3, 4, 3), dtype=np.uint8)
    Image.fromarray(blocks.repeat(28, 0).repeat(28, 1)).save("photo.png")
    cli.main(["predict", "run", "photo.png", "--output", "out", "--threshold", "0"])
    return json.loads(Path("out/predictions.json").read_text())[:BEST]


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_predicts_as_it_did(tmp_path, monkeypatch, version):
    monkeypatch.chdir(tmp_path)
    found, expected = predict_here(stored(version)), json.loads((stored(version) / "expected.json").read_text())
    written = json.loads((stored(version) / "run/run.json").read_text())
    assert written["format"] == version
    kept = [(entry.name, entry.threshold) for entry in RunFolder("run").info().classes]
    assert kept == [(entry["name"], entry["threshold"]) for entry in written["classes"]]
    assert len(expected) == BEST
    for own, then in zip(found, expected, strict=True):
        assert own["label"] == then["label"]
        assert own["score"] == pytest.approx(then["score"], rel=1e-3)
        assert own["bbox"] == pytest.approx(then["bbox"], abs=0.1)
    assert RunFolder("run").info().photos == 24


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_no_default_of_today_bears_on_a_stored_run(tmp_path, monkeypatch, version):
    """Each number among the defaults is changed, as a later release might."""

    def changed(node):
        for key, value in node.items():
            if isinstance(value, dict):
                changed(value)
            elif isinstance(value, int | float) and not isinstance(value, bool):
                node[key] = 2 * value + 1
        return node

    monkeypatch.chdir(tmp_path)
    before, defaults = predict_here(stored(version)), config._defaults
    monkeypatch.setattr(config, "_defaults", lambda: changed(defaults()))
    assert predict_here(stored(version)) == before


def test_a_new_setting_needs_a_new_format():
    def keys(node):
        return {key: keys(value) if isinstance(value, dict) else None for key, value in node.items()}

    written = yaml.safe_load((stored(FORMAT) / "run/config.yaml").read_text())
    assert keys(written["CAPDET"]) == keys(config._defaults())


def store_anew(folder):
    import torch
    from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model

    folder.mkdir()
    sizes = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=56)
    Dinov2Model(sizes).save_pretrained("encoder")
    BitImageProcessorPil().save_pretrained("encoder")
    write_scenes(Path("scenes"), 24, seed=1)
    cli.main(
        [
            *("train", "--images=scenes/images", "--captions=scenes/captions.json", "--classes=scenes/classes.txt"),
            *("--output=run", "CAPDET.PRECISION", "float32", "CAPDET.ENCODER.NAME", "encoder"),
            *("CAPDET.ENCODER.PATCHES", "48", "CAPDET.ENCODER.MIDDLE_LAYERS", "[1]"),
            *("CAPDET.ENCODER.INSTANCE_HEADS", "[[2,0]]", "CAPDET.MAPS.STEPS", "10"),
            *("CAPDET.NECK.CHANNELS", "8", "MODEL.ROI_BOX_HEAD.FC_DIM", "16", "SOLVER.MAX_ITER", "2"),
            *("CAPDET.BOXES.PROPOSALS", "instances"),
        ]
    )
    for file in TEXT_FILES:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file)
    files = {}
    for file in WEIGHT_FILES:
        tensors = {name: value for name, value in sorted(load_file(file).items()) if name != CHECKSUM}
        files[file] = {n: v.tobytes().decode() if v.dtype == np.uint8 else list(v.shape) for n, v in tensors.items()}
        if file.startswith("run/"):
            write_record(Path(file), {name: torch.tensor(value) for name, value in draw_tensors(files[file]).items()})
            files[file][CHECKSUM] = load_file(file)[CHECKSUM].item()
    (folder / "tensors.json").write_text(json.dumps(files) + "\n")
    (folder / "expected.json").write_text(json.dumps(predict_here(folder), indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["CAPDET_CACHE"] = "cache"
        store_anew(stored(FORMAT))

"""A run folder of format 1 must go on opening, and predict what it did when it was stored.

format_1/ holds its text files. Its weights, and its encoder's, are drawn from a seed in the shapes of tensors.json.
Running this file stores the folder anew, which is right only as long as no release has written that format.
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

from capdet_d2 import cli
from capdet_d2.scenes import write_scenes
from capdet_d2.storage.records import CHECKSUM, write_record
from capdet_d2.storage.run_folder import RunFolder

STORED = Path(__file__).parent / "format_1"
TEXT_FILES = ("run/run.json", "run/config.yaml", "encoder/config.json", "encoder/preprocessor_config.json")
WEIGHT_FILES = ("run/model.safetensors", "run/maps.safetensors", "encoder/model.safetensors")
BEST = 8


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


def predict_here():
    """The best boxes of the stored run, unpacked into the working folder."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    for file, described in json.loads((STORED / "tensors.json").read_text()).items():
        save_file(draw_tensors(described), file)
    blocks = np.random.RandomState(1).randint(256, size=(3, 4, 3), dtype=np.uint8)
    Image.fromarray(blocks.repeat(28, 0).repeat(28, 1)).save("photo.png")
    cli.main(["predict", "run", "photo.png", "--output", "out", "--threshold", "0"])
    return json.loads(Path("out/predictions.json").read_text())[:BEST]


def test_a_stored_run_of_format_1_predicts_as_it_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, expected = predict_here(), json.loads((STORED / "expected.json").read_text())
    assert json.loads((STORED / "run/run.json").read_text())["format"] == 1
    assert len(expected) == BEST
    for own, stored in zip(found, expected, strict=True):
        assert own["label"] == stored["label"]
        assert own["score"] == pytest.approx(stored["score"], rel=1e-3)
        assert own["bbox"] == pytest.approx(stored["bbox"], abs=0.1)
    assert RunFolder("run").info().photos == 24


def store_anew():
    import torch
    from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=56)
    Dinov2Model(config).save_pretrained("encoder")
    BitImageProcessorPil().save_pretrained("encoder")
    write_scenes(Path("scenes"), 24, seed=1)
    cli.main(
        [
            *("train", "--images=scenes/images", "--captions=scenes/captions.json", "--classes=scenes/classes.txt"),
            *("--output=run", "CAPDET.PRECISION", "float32", "CAPDET.ENCODER.NAME", "encoder"),
            *("CAPDET.ENCODER.PATCHES", "48", "CAPDET.ENCODER.MIDDLE_LAYERS", "[1]"),
            *("CAPDET.ENCODER.INSTANCE_HEADS", "[[2,0]]", "CAPDET.MAPS.STEPS", "10"),
            *("CAPDET.NECK.CHANNELS", "8", "MODEL.ROI_BOX_HEAD.FC_DIM", "16", "SOLVER.MAX_ITER", "2"),
        ]
    )
    settings = yaml.safe_load(Path("run/config.yaml").read_text())
    settings["CAPDET"]["DATASETS"] = []  # Its paths are temporary.
    Path("run/config.yaml").write_text(yaml.safe_dump(settings, default_flow_style=None))
    for file in TEXT_FILES:
        (STORED / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, STORED / file)
    files = {}
    for file in WEIGHT_FILES:
        tensors = {name: value for name, value in sorted(load_file(file).items()) if name != CHECKSUM}
        files[file] = {n: v.tobytes().decode() if v.dtype == np.uint8 else list(v.shape) for n, v in tensors.items()}
        if file.startswith("run/"):
            write_record(Path(file), {name: torch.tensor(value) for name, value in draw_tensors(files[file]).items()})
            files[file][CHECKSUM] = load_file(file)[CHECKSUM].item()
    (STORED / "tensors.json").write_text(json.dumps(files) + "\n")
    (STORED / "expected.json").write_text(json.dumps(predict_here(), indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["CAPDET_CACHE"] = "cache"
        store_anew()

"""Drawn scenes, a tiny random encoder for plumbing, and one small run with the real encoder."""

import os
from pathlib import Path

import pytest
import torch

from capdet_d2 import cli
from capdet_d2.config_files import load_config
from capdet_d2.scenes import write_scenes
from capdet_d2.storage.run_folder import RunFolder

SMALL_RUN = [
    *("CAPDET.ENCODER.PATCHES", "192", "CAPDET.MAPS.STEPS", "150"),
    *("SOLVER.MAX_ITER", "250", "CAPDET.NECK.CHANNELS", "64", "CAPDET.BOXES.SEGMENTER.SIDE", "320"),
    *("CAPDET.BOXES.SEGMENTER.PROMPTS", "16", "CAPDET.VIEWS.FEWEST", "0", "CAPDET.VIEWS.PER_PHOTO", "1"),
]


def pytest_addoption(parser):
    parser.addoption("--keep-in", type=Path, help="keep the scenes and the small run here, to reuse them while editing")


def pytest_configure():
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        threads = max(torch.get_num_threads() // int(workers), 1)
        os.environ["OMP_NUM_THREADS"] = str(threads)  # For the commands that tests start.
        torch.set_num_threads(threads)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With -n, each worker makes its own fixtures. So one takes all tests of the small run, and others whole files."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("small_run" if "small_run" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def workspace(request, tmp_path_factory):
    return request.config.getoption("--keep-in") or tmp_path_factory.mktemp("workspace")


@pytest.fixture(scope="session", autouse=True)
def private_cache(workspace):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPDET_CACHE", str(workspace / "cache"))
        yield


def _scenes(folder, count, seed):
    if not (folder / "classes.txt").exists():
        write_scenes(folder, count, seed)
    return folder


@pytest.fixture(scope="session")
def train_scenes(workspace):
    """A folder with images/, captions.json, instances.json and classes.txt."""
    return _scenes(workspace / "train", 150, seed=0)


@pytest.fixture(scope="session")
def val_scenes(workspace):
    return _scenes(workspace / "val", 24, seed=1)


@pytest.fixture(scope="session")
def small_run(workspace, train_scenes):
    """A run that has learned the scenes. Copy it before changing it."""
    run = RunFolder(workspace / "run")
    if not (run.info_file.exists() and run.info().finished):
        inputs = ["--images", train_scenes / "images", "--captions", train_scenes / "captions.json"]
        options = ["--classes", train_scenes / "classes.txt", "--output", run.path, "--overwrite"]
        cli.main(["train", *map(str, inputs + options), *SMALL_RUN])
    return run.path


def tiny_segmenter():
    from transformers import Sam2Config, Sam2Model

    stages = {"blocks_per_stage": [1, 1, 1, 1], "embed_dim_per_stage": [8, 16, 32, 64], "hidden_size": 8}
    stages |= {
        "num_attention_heads_per_stage": [1] * 4,
        "global_attention_blocks": [],
        "model_type": "sam2_hiera_det_model",
    }
    vision = {"backbone_config": stages, "backbone_channel_list": [64, 32, 16, 8], "fpn_hidden_size": 32}
    decoder = {"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 8}
    return Sam2Model(
        Sam2Config(vision_config=vision, prompt_encoder_config={"hidden_size": 32}, mask_decoder_config=decoder)
    )


@pytest.fixture(scope="session")
def tiny_settings(workspace):
    """KEY VALUE pairs for a training of a second or two, with a random encoder."""
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    folder = workspace / "tiny-encoder"
    if not folder.exists():
        torch.manual_seed(0)
        config = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=56)
        Dinov2Model(config).save_pretrained(folder)
        BitImageProcessor().save_pretrained(folder)
        tiny_segmenter().save_pretrained(workspace / "tiny-segmenter")
    return [
        *("CAPDET.ENCODER.NAME", str(folder), "CAPDET.ENCODER.PATCHES", "48", "CAPDET.ENCODER.MIDDLE_LAYERS", "[1]"),
        *("CAPDET.ENCODER.INSTANCE_HEADS", "[[2,0]]", "CAPDET.MAPS.STEPS", "10", "CAPDET.TRIPLET.STEPS", "10"),
        *("CAPDET.NECK.CHANNELS", "8", "MODEL.ROI_BOX_HEAD.FC_DIM", "16"),
        *("CAPDET.BOXES.SEGMENTER.NAME", str(workspace / "tiny-segmenter"), "CAPDET.BOXES.SEGMENTER.SIDE", "64"),
        *("CAPDET.BOXES.SEGMENTER.PROMPTS", "8", "CAPDET.VIEWS.FEWEST", "4", "CAPDET.VIEWS.MOST", "4"),
        *("SOLVER.MAX_ITER", "4", "SOLVER.IMS_PER_BATCH", "2"),
    ]


@pytest.fixture
def tiny_config(tiny_settings, val_scenes, tmp_path):
    """Makes a config that trains on the 24 validation scenes: `tiny_config("paper", "SEED", 1)`."""

    def make(name="default", *overrides):
        cfg = load_config(name, [*tiny_settings, *overrides])
        files = {"images": "images", "captions": "captions.json", "classes": "classes.txt"}
        cfg.CAPDET.DATASETS = [{"name": "scenes", **{key: str(val_scenes / name) for key, name in files.items()}}]
        cfg.DATASETS.TRAIN, cfg.OUTPUT_DIR = ("scenes",), str(tmp_path / "run")
        return cfg

    return make

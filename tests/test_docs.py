"""Runs the docs' examples, with few photos and tiny models."""

import csv
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from capdet_d2 import cli, config, config_files, scenes
from capdet_d2.boxes.selection import CRITERION_REGISTRY, PROPOSAL_REGISTRY
from capdet_d2.maps import MAP_MODEL_REGISTRY
from capdet_d2.outputs.video import write_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh|yaml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
OWN_PARTS = ("MeanPatchMaps", "half_windows", "above_average")  # Another test registers them too.


def examples(page):
    """Python blocks, YAML blocks, and the commands that are not run with ./run, which makes an environment."""
    for kind, text in BLOCK.findall(page.read_text()):
        if kind == "sh":
            yield from (("capdet", line) for line in text.splitlines() if line.startswith("capdet "))
        else:
            yield kind, text


@pytest.fixture(scope="module")
def home(tiny_settings, tmp_path_factory):
    """A folder with the files that the examples name. Meanwhile every config is tiny."""
    folder, write_scenes = tmp_path_factory.mktemp("docs"), scenes.write_scenes
    tiny = config_files.default_config()
    config_files.override(tiny, [*tiny_settings, "CAPDET.TRAIN.MIN_STEPS", 4])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config, "_defaults", tiny.CAPDET.clone)
        patch.setattr(scenes, "write_scenes", lambda path, count, **own: write_scenes(path, count // 10, **own))
        patch.setitem(sys.modules, "openvino_telemetry", None)
        patch.chdir(folder)
        for name, count, seed in (("photos", 20, 0), ("new", 3, 1)):
            write_scenes(folder / "drawn" / name, count, seed)
            (folder / "drawn" / name / "images").rename(name)
        for source, name in {"classes.txt": "classes.txt", "instances.json": "corrected.json"}.items():
            shutil.copy(folder / "drawn/photos" / source, name)
        shutil.copy("drawn/new/instances.json", ".")
        shutil.copy("new/00001.jpg", "photo.jpg")
        captions = json.loads(Path("drawn/photos/captions.json").read_text())["annotations"]
        with Path("captions.csv").open("w", newline="") as file:
            rows = [(f"{entry['image_id']:05d}.jpg", entry["caption"]) for entry in captions]
            csv.writer(file).writerows([("image", "caption"), *rows])
        write_video(Path("clip.mp4"), [Image.open("photo.jpg")] * 3, 10)
        cli.main(shlex.split("train --images photos --captions captions.csv --classes classes.txt --output runs/mine"))
        yield folder


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_a_page_s_examples_run_in_order(home, page, tmp_path, monkeypatch):
    if page.name != "walkthrough.md":  # That one starts from nothing.
        shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if page.name == "python.md":
        cli.main(["export", "runs/mine", "--format", "onnx", "--output", "model.onnx"])
    for registry in (MAP_MODEL_REGISTRY, PROPOSAL_REGISTRY, CRITERION_REGISTRY):
        monkeypatch.setattr(registry, "_obj_map", {name: part for name, part in registry if name not in OWN_PARTS})
    names = {}
    for kind, text in examples(page):
        if kind == "python":
            exec(compile(text, page.name, "exec"), names)
        elif kind == "yaml":
            Path("my.yaml").write_text(text)
        else:
            cli.main(shlex.split(text, comments=True)[1:])


def test_the_api_page_follows_the_docstrings():
    tool = runpy.run_path(ROOT / "tools/write_api_page.py")
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/write_api_page.py"

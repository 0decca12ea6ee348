import json
import runpy
import sys
from pathlib import Path

import pytest

from harness.peers import Detection, Peer

TOOLS = Path(__file__).parents[2] / "tools"


@pytest.fixture(scope="session")
def lay_out(val_scenes):
    """Makes a benchmark's folder of the first drawn scenes, which serve as both splits."""

    def first(name, count):
        content = json.loads((val_scenes / name).read_text())
        annotations = [own for own in content["annotations"] if own["image_id"] <= count]
        return json.dumps(content | {"images": content["images"][:count], "annotations": annotations})

    def make(folder, train=12, val=4, few=5):
        folder.mkdir(parents=True)
        (folder / "classes.txt").symlink_to(val_scenes / "classes.txt")
        (folder / "instances_few.json").write_text(first("instances.json", few))
        for split, count in {"train": train, "val": val}.items():
            (folder / split).mkdir()
            for photo in sorted((val_scenes / "images").iterdir())[:count]:
                (folder / split / photo.name).write_bytes(photo.read_bytes())
            for kind in ("captions", "instances"):
                (folder / f"{kind}_{split}.json").write_text(first(f"{kind}.json", count))
        return folder

    return make


@pytest.fixture(scope="session")
def quick_settings(tiny_settings, tmp_path_factory):
    """The tiny settings, with word vectors from a file."""
    vectors = tmp_path_factory.mktemp("words") / "vectors.txt"
    vectors.write_text("a 1 0 2 -1\nthe 0 1 -2 1\nand 2 -1 0 1")
    return [*tiny_settings, "CAPDET.TRIPLET.WORD_VECTORS", str(vectors)]


@pytest.fixture
def tool(monkeypatch):
    """Runs a script in tools/ as its user would."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(TOOLS / name), run_name="__main__")

    return run


@pytest.fixture
def knowing_peers(monkeypatch, val_scenes):
    """In place of the hub's models, peers that give each drawn scene's true boxes."""
    truth = json.loads((val_scenes / "instances.json").read_text())

    def detect(self, paths, class_names):
        by_photo = ([box for box in truth["annotations"] if box["image_id"] == int(path.stem)] for path in paths)
        return [[Detection(box["category_id"] - 1, 0.9, box["bbox"]) for box in boxes] for boxes in by_photo]

    monkeypatch.setattr(Peer, "__init__", lambda self: None)
    monkeypatch.setattr(Peer, "detect", detect)

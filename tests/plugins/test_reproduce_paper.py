import json
import runpy
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
LAYOUT = {
    "train": "images",
    "val": "images",
    "captions_train.json": "captions.json",
    "instances_val.json": "instances.json",
    "classes.txt": "classes.txt",
}


@pytest.fixture
def reproduce(monkeypatch, tmp_path):
    def run(*arguments):
        monkeypatch.syspath_prepend(TOOLS)
        folders = ["--data", tmp_path / "data", "--output", tmp_path / "output"]
        monkeypatch.setattr(sys, "argv", ["reproduce_paper.py", *map(str, [*folders, *arguments])])
        runpy.run_path(str(TOOLS / "reproduce_paper.py"), run_name="__main__")

    return run


def test_one_command_writes_every_table_and_plot(reproduce, tiny_settings, glove_file, val_scenes, tmp_path):
    for dataset in ("coco", "voc"):
        (tmp_path / "data" / dataset).mkdir(parents=True)
        for name, own in LAYOUT.items():
            (tmp_path / "data" / dataset / name).symlink_to(val_scenes / own)
    quick = ["CAPDET.TRIPLET.WORD_VECTORS", glove_file, "CAPDET.BOXES.PROPOSAL_COUNT", 10, *tiny_settings]
    reproduce("--photos", 12, "--figure-photos", 3, "--edge-side", 96, *quick, "TEST.DETECTIONS_PER_IMAGE", 3)
    report = (tmp_path / "output/results.md").read_text()
    for title in ("Fig. 6", "Fig. 7", "Fig. 10", "Table 1", "Tables 2 and 4", "Table 3", "Future work"):
        assert f"## {title}" in report
    assert "up to 12 photos" in report and "nan" not in report.split()
    assert {path.name for path in (tmp_path / "output").glob("*.png")} == {"paper-boxes.png", "paper-words.png"}
    # Each criterion's detector learned from its own boxes.
    files = (tmp_path / "output/runs").glob("voc-*/pseudo_boxes.json")
    assert len({str(json.loads(path.read_text())["annotations"]) for path in files}) == 4


def test_missing_data_is_named_before_anything_is_trained(reproduce, tmp_path):
    with pytest.raises(SystemExit, match=r"instances_val\.json"):
        reproduce()
    assert not (tmp_path / "output").exists()

import json

import pytest


def test_one_command_writes_every_table_and_plot(tool, lay_out, quick_settings, tmp_path):
    for name in ("coco", "voc"):
        lay_out(tmp_path / "data" / name, train=14)
    quick = ["CAPDET.BOXES.PROPOSAL_COUNT", 10, *quick_settings]
    sizes = ["--photos", 12, "--figure-photos", 3, "--edge-side", 96]
    tool("reproduce_paper.py", "--data", tmp_path / "data", "--output", tmp_path / "output", *sizes, *quick)
    report = (tmp_path / "output/results.md").read_text()
    for title in ("Fig. 6", "Fig. 7", "Fig. 10", "Table 1", "Table 2", "Table 3", "Table 4", "Future work"):
        assert f"## {title}" in report
    assert "up to 12 photos" in report and "nan" not in report.split()
    assert {path.name for path in (tmp_path / "output").glob("*.png")} == {"paper-boxes.png", "paper-words.png"}
    # Each criterion's detector learned from its own boxes.
    found = [json.loads(path.read_text()) for path in (tmp_path / "output/runs").glob("voc-*/pseudo_boxes.json")]
    assert len({str(own["annotations"]) for own in found}) == 4
    assert {len(own["images"]) for own in found} == {12}


def test_missing_data_is_named_before_anything_is_trained(tool, lay_out, tmp_path):
    lay_out(tmp_path / "coco")
    with pytest.raises(SystemExit, match=r"voc.instances_val\.json"):
        tool("reproduce_paper.py", "--data", tmp_path, "--output", tmp_path / "output")
    assert not (tmp_path / "output").exists()

import re

from PIL import Image

from capdet_d2.commands import demo
from capdet_d2.storage.run_folder import RunFolder


def test_the_demo_trains_scores_and_draws(capdet, tiny_settings, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "TRAINING_SCENES", 16)
    monkeypatch.setattr(demo, "NEW_SCENES", 9)
    capdet("demo", "--output", tmp_path, *tiny_settings)
    out = capsys.readouterr().out
    assert re.search(r"AP50 \d+\.\d, .* on 9 photos", out)
    assert Image.open(re.search(r"Detections: (.*)", out)[1]).width > 1000
    assert 'id="ap50"' in (tmp_path / "run/report.html").read_text()
    assert RunFolder(tmp_path / "run").info().photos == 16


def test_the_demo_leaves_other_files_alone(refusal, tmp_path):
    (tmp_path / "scenes/train").mkdir(parents=True)
    (tmp_path / "scenes/train/mine.jpg").touch()
    assert "did not write it" in refusal("demo", "--output", tmp_path)

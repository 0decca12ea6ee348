import json

import numpy as np
import pytest

from capdet_d2 import prepare
from capdet_d2.pipeline.confusions import inseparable, ubiquitous, warnings

NUMBERS = np.arange(100)
PRESENT = np.stack([NUMBERS < 40, NUMBERS < 38, NUMBERS < 20, NUMBERS < 97, NUMBERS > 97, NUMBERS > 97], axis=1)
NAMES = ["bolt", "nut", "washer", "tray", "rare", "rarer"]


def test_only_classes_that_nearly_always_meet_are_inseparable():
    assert (inseparable(PRESENT), ubiquitous(PRESENT), ubiquitous(PRESENT[:, 3:4])) == ([(0, 1)], [3], [])


def test_boxes_settle_a_confusion():
    pair, everywhere = warnings(PRESENT, NAMES, boxed={0})
    assert "bolt and nut" in pair and "--boxes" in pair and "tray" in everywhere
    assert warnings(PRESENT, NAMES, boxed={0, 1, 3}) == []


def test_the_user_is_told_before_any_photo_is_encoded(tiny_config, val_scenes, tmp_path, capsys, monkeypatch):
    captions = {path.name: "a house by a tree" for path in (val_scenes / "images").iterdir()}
    (tmp_path / "captions.json").write_text(json.dumps(captions))
    cfg = tiny_config()
    cfg.CAPDET.DATASETS[0]["captions"] = str(tmp_path / "captions.json")
    monkeypatch.setattr("capdet_d2.pipeline.prepare.open_store", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        prepare(cfg)
    assert "house and tree" in capsys.readouterr().err

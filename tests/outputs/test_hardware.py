"""What a loaded detector chooses for the machine that it is on."""

import pytest
import torch
from detectron2.structures import pairwise_iou

from capdet_d2 import Detector
from capdet_d2.config_files import load_config
from capdet_d2.encoders.compiled import has_int8
from capdet_d2.inference.hardware import choose_quickest


@pytest.mark.parametrize(
    ("config", "asked", "has_bfloat16", "chosen"),
    [
        ("default", "auto", False, "int8"),
        ("default", "auto", True, "auto"),
        ("default", "float32", False, "float32"),
        ("pure", "auto", False, "auto"),
    ],
)
def test_8_bits_stand_in_for_bfloat16(monkeypatch, config, asked, has_bfloat16, chosen):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: has_bfloat16)
    cfg = load_config(config, ["MODEL.DEVICE", "cpu", "CAPDET.PRECISION", asked])
    choose_quickest(cfg, keep_device=True)
    assert chosen == cfg.CAPDET.PRECISION


def test_the_same_objects_are_found_in_8_bits(small_run, val_scenes, monkeypatch):
    if not has_int8():
        pytest.skip("needs a processor with VNNI")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    rough, exact = (
        Detector.load(small_run, {"MODEL.DEVICE": "cpu", "CAPDET.PRECISION": own}) for own in ("auto", "float32")
    )
    assert "int8" in rough.encoder.identity
    photos, matched = sorted((val_scenes / "images").iterdir()), []
    for ours, theirs in zip(rough.predict(photos), exact.predict(photos), strict=True):
        is_near = pairwise_iou(theirs.pred_boxes, ours.pred_boxes) > 0.7
        is_same = is_near & (theirs.pred_classes[:, None] == ours.pred_classes)
        matched += is_same.any(1).tolist() + is_same.any(0).tolist()
    assert sum(matched) > 0.85 * len(matched) > len(photos)

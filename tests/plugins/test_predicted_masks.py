import json

import pytest
from pycocotools.coco import COCO

from capdet_d2 import cli, train


def test_a_mask_r_cnn_s_masks_reach_the_predictions_and_the_dataset(tiny_config, narrow_resnet, val_scenes, tmp_path):
    run, out = train(tiny_config("plugins/mask_r50_fpn", *narrow_resnet)).path, tmp_path / "out"
    flags = ["--output", out, "--masks", "--format", "coco", "--threshold", 0]
    cli.main(["predict", *map(str, [run, min(val_scenes.glob("images/*")), *flags])])
    rows = json.loads((out / "predictions.json").read_text())
    boxes = COCO(out / "dataset/annotations/instances_train.json").anns.values()
    assert rows
    for box, row in zip(boxes, rows, strict=True):  # A dataset's mark moves a box by some hundredths of a pixel.
        assert box["segmentation"] == [pytest.approx(outline, abs=0.1) for outline in row["segmentation"]]

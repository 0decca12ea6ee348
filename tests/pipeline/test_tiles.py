import json

import numpy as np
import pytest
from PIL import Image

from capdet_d2 import CapdetError, prepare, train
from capdet_d2.pipeline.tiles import Crop


def test_a_crop_shows_its_own_part_of_a_photo_that_is_decoded_smaller(tmp_path):
    photo = Image.new("RGB", (4000, 3000), "white")
    photo.paste("red", (2000, 1500, 3000, 2250))
    photo.save(tmp_path / "large.jpg")
    tile = np.asarray(Crop(tmp_path / "large.jpg", 4000, (2000, 1500, 4000, 3000))())
    assert (tile[..., 1] < 128).mean() == pytest.approx(0.25, abs=0.01)
    assert tile[5, 5, 1] < 50


def test_real_boxes_move_with_their_tile(tiny_config, val_scenes):
    cfg = tiny_config("default", "CAPDET.TRAIN.TILES", 2)
    boxes = {"images": str(val_scenes / "images"), "boxes": str(val_scenes / "instances.json")}
    cfg.CAPDET.DATASETS, cfg.DATASETS.TRAIN = [{"name": "boxed", **boxes}], ("boxed",)
    truth, tiles = json.loads((val_scenes / "instances.json").read_text()), prepare(cfg).tiles
    assert sum(len(tile["annotations"]) for tile in tiles) > len(truth["annotations"])
    for tile in tiles:
        left, top, right, bottom = tile["crop"].tile
        own = [box["bbox"] for box in truth["annotations"] if box["image_id"] == int(tile["crop"].path.stem)]
        cut = [[max(x, left), max(y, top), min(x + w, right), min(y + h, bottom)] for x, y, w, h in own]
        for x, y, w, h in (box["bbox"] for box in tile["annotations"]):
            assert pytest.approx([x + left, y + top, x + w + left, y + h + top]) in cut


def test_training_on_tiles_finishes(tiny_config):
    assert train(tiny_config("default", "CAPDET.TRAIN.TILES", 2)).info().finished
    with pytest.raises(CapdetError, match="from 1 to 16"):
        prepare(tiny_config("default", "CAPDET.TRAIN.TILES", 0))

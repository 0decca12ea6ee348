import json
import random

import numpy as np
import pytest
from PIL import Image

from capdet_d2 import CapdetError, prepare, train
from capdet_d2.labels import IGNORED
from capdet_d2.pipeline.collages import Collage, Piece, draw_collages
from capdet_d2.pipeline.views import typical_side
from capdet_d2.storage.files import file_digest

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (0, 255, 255), (255, 0, 255)]


def painted(folder, label, size, bbox, suffix="png"):
    """A black photo with one box in its class's colour."""
    (x, y, width, height), path = bbox, folder / f"{label}.{suffix}"
    photo = Image.new("RGB", size)
    photo.paste(COLOURS[label], (x, y, x + width, y + height))
    photo.save(path)
    box = {
        "bbox": list(bbox),
        "category_id": label,
        "iscrowd": 0,
        "segmentation": [[x, y, x + width, y, x, y + height]],
    }
    own = {"file_name": str(path), "width": size[0], "height": size[1], "digest": file_digest(path)}
    return own | {"annotations": [box], "present": [label], "doubtful": []}


def test_a_piece_shows_its_own_part_of_a_photo_that_is_decoded_smaller(tmp_path):
    photo = painted(tmp_path, 0, (4000, 3000), (2000, 1500, 1000, 750), "jpg")
    tile = np.asarray(Collage([Piece(photo, (0.5, 0.5, 1, 1))], (400, 300))())
    assert (tile[..., 0] > 128).mean() == pytest.approx(0.25, abs=0.01)
    assert tile[5, 5, 0] > 200


@pytest.mark.parametrize("seed", range(6))
def test_boxes_lie_on_their_objects_in_every_view(tmp_path, seed):
    rng, photos = random.Random(seed), []
    for label in range(5):
        size = rng.randint(120, 300), rng.randint(120, 300)
        photos.append(painted(tmp_path, label, size, (rng.randint(0, 50), rng.randint(0, 50), 60, 70)))
    seen = 0
    for collage in draw_collages(photos, [(196, 140)] * 5, turn=seed, zoom=1 + seed // 4 / 2):
        pixels, fields = np.asarray(collage()).astype(int), collage.fields()
        for box in fields["annotations"]:
            x, y, width, height = box["bbox"]
            if min(width, height) > 3:
                rows, columns = (np.abs(pixels - COLOURS[box["category_id"]]).max(2) < 100).nonzero()
                shown = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                assert shown == pytest.approx((x, y, x + width, y + height), abs=1.5)
                corners = np.reshape(box["segmentation"], (-1, 2))
                assert [*corners.min(0), *corners.max(0)] == pytest.approx([x, y, x + width, y + height])
                seen += 1
        labels = {piece.photo["present"][0] for piece in collage.pieces}
        assert set(fields["present"]) | set(fields["doubtful"]) == labels
    assert seen


def test_a_box_that_is_mostly_cut_off_is_ignored(tmp_path):
    fields = Collage([Piece(painted(tmp_path, 1, (100, 100), (0, 0, 55, 50)), (0.5, 0, 1, 1))], (50, 100)).fields()
    assert [(box["iscrowd"], box["weight"]) for box in fields["annotations"]] == [(1, IGNORED)]
    assert (fields["present"], fields["doubtful"]) == ([], [1])


def test_an_added_photo_leaves_most_views_as_they_were():
    photos = [{"digest": f"{number:x}", "width": 64, "height": 48} for number in range(101)]
    before, after = (
        {c.digest for c in draw_collages(own, [(56, 42)] * len(own), 0, 1)} for own in (photos[1:], photos)
    )
    assert len(after - before) == 4


def test_each_class_counts_the_same_in_the_typical_size():
    boxes = [{"category_id": k, "bbox": [0, 0, side, side], "iscrowd": 0} for k, side in ((0, 10), (0, 10), (1, 40))]
    assert typical_side([{"width": 100, "height": 100, "annotations": boxes}]) == pytest.approx(0.2)


@pytest.fixture
def boxed_config(tiny_config, val_scenes):
    def make(*overrides):
        cfg = tiny_config("default", *overrides)
        boxes = {"images": str(val_scenes / "images"), "boxes": str(val_scenes / "instances.json")}
        cfg.CAPDET.DATASETS, cfg.DATASETS.TRAIN = [{"name": "boxed", **boxes}], ("boxed",)
        return cfg

    return make


@pytest.mark.parametrize(("small_below", "patches"), [(0.5, 0), (5.0, 108)])
def test_small_objects_get_more_patches(boxed_config, small_below, patches):
    assert patches == prepare(boxed_config("CAPDET.VIEWS.SMALL_BELOW", small_below)).cfg.CAPDET.ENCODER.TEST_PATCHES


def test_real_boxes_move_with_their_tile(boxed_config, val_scenes):
    tiles = prepare(boxed_config("CAPDET.TRAIN.TILES", 2, "CAPDET.VIEWS.PER_PHOTO", 0)).views
    truth = json.loads((val_scenes / "instances.json").read_text())
    assert sum(len(tile["annotations"]) for tile in tiles) > len(truth["annotations"])
    for tile in tiles:
        ((photo, window, *_),) = tile["crop"].pieces
        left, top, right, bottom = np.multiply(window, [photo["width"], photo["height"]] * 2)
        number = int(photo["file_name"].rpartition("/")[2].partition(".")[0])
        own = [box["bbox"] for box in truth["annotations"] if box["image_id"] == number]
        cut = [[max(x, left), max(y, top), min(x + w, right), min(y + h, bottom)] for x, y, w, h in own]
        for x, y, w, h in (box["bbox"] for box in tile["annotations"]):
            assert pytest.approx([x + left, y + top, x + w + left, y + h + top]) in cut


def test_training_on_tiles_finishes(tiny_config):
    assert train(tiny_config("default", "CAPDET.TRAIN.TILES", 2)).info().finished
    with pytest.raises(CapdetError, match="from 1 to 16"):
        prepare(tiny_config("default", "CAPDET.TRAIN.TILES", 0))

import random
from itertools import islice

import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.structures import BoxMode
from PIL import Image

from capdet_d2 import PseudoGTMapper
from capdet_d2.encoders.vision import grid_size
from capdet_d2.engine.sampler import SimilarShapeSampler
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT

BOX = (20, 30, 80, 70)


@pytest.fixture
def entry(tmp_path):
    """A white box on black, stored sideways with an EXIF turn."""
    photo = Image.new("RGB", (200, 150))
    photo.paste("white", BOX)
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    box = {"bbox": list(BOX), "bbox_mode": BoxMode.XYXY_ABS, "category_id": 1}
    labels = {"present": [1, 2], "doubtful": [3]}
    return {"file_name": str(tmp_path / "a.png"), "width": 200, "height": 150, "annotations": [box], **labels}


def white_box(plane, scale=1):
    rows, columns = (plane > 127).nonzero().unbind(1)
    return torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).float() * scale


class Brightness:
    """An encoder whose one feature is the cell's brightness."""

    identity, device, dtype, patches = ("brightness",), torch.device("cpu"), torch.float32, 300

    def pixels(self, photo, size):
        cells = photo.convert("L").resize(grid_size(*size, 300)[::-1], Image.Resampling.BOX)
        return torch.tensor(np.array(cells))[None]

    def __call__(self, pixels):
        return pixels.permute(0, 2, 3, 1), pixels[:, 0, 0]


@pytest.mark.parametrize(
    "augmentations",
    [
        [],
        [T.ResizeShortestEdge(90, 400)],
        [T.Resize((300, 120))],
        [T.RandomFlip(1.0)],
        [T.RandomFlip(1.0, horizontal=False, vertical=True)],
        [T.RandomCrop("absolute", (120, 160))],
        [T.ResizeShortestEdge(240, 400), T.RandomFlip(1.0)],
    ],
)
def test_boxes_follow_the_pixels(entry, augmentations):
    mapped = PseudoGTMapper(True, num_classes=4, augmentations=augmentations, image_format="BGR")(entry)
    torch.testing.assert_close(mapped["instances"].gt_boxes.tensor[0], white_box(mapped["image"][0]), atol=1, rtol=0)
    assert mapped["instances"].image_size == mapped["image"].shape[1:]
    assert entry["annotations"][0]["bbox"] == list(BOX)


@pytest.mark.parametrize("flip", ["none", "horizontal", "vertical"])
@pytest.mark.parametrize("scales", [(1, 1), (2, 2), (0.6, 1.4)])
def test_boxes_follow_stored_features(entry, flip, scales):
    random.seed(0)
    options = {"encoder": Brightness(), "feature_scales": scales, "feature_flip": flip}
    mapper = PseudoGTMapper(True, num_classes=4, augmentations=[], image_format="RGB", **options)
    sides = set()
    for mapped in (mapper(entry) for _ in range(8)):
        box, (height, width) = mapped["instances"].gt_boxes.tensor[0], mapped["instances"].image_size
        slack = 0.01 if scales[0] == scales[1] else 8.01
        torch.testing.assert_close(box, white_box(mapped["features"][0], 16), atol=slack, rtol=0)
        sides.add((bool(box[2] > width / 2), bool(box[3] > height / 2)))
    assert sides == {(False, False), (flip == "horizontal", flip == "vertical")}


def test_each_box_carries_the_photo_s_labels(entry):
    mapper = PseudoGTMapper(True, num_classes=4, augmentations=[], image_format="RGB")
    assert mapper(entry)["instances"].gt_photo_labels.tolist() == [[ABSENT, PRESENT, PRESENT, DOUBTFUL]]
    boxed = {key: value for key, value in entry.items() if key not in ("present", "doubtful")}
    assert mapper(boxed)["instances"].gt_photo_labels.tolist() == [[ABSENT, PRESENT, ABSENT, ABSENT]]
    assert len(mapper(entry | {"annotations": []})["instances"]) == 0


def test_batches_hold_photos_of_one_shape_and_every_photo_in_turn():
    aspects = [0.75, 1.0, 1.33, 1.5] * 8
    drawn = list(islice(SimilarShapeSampler(aspects, batch_size=4, seed=0), 32))
    assert sorted(drawn) == list(range(32))
    assert all(len({aspects[index] for index in drawn[start : start + 4]}) == 1 for start in range(0, 32, 4))

"""The stage that adds tiles of the training photos, in which small objects are large enough to be found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from PIL import Image

from capdet_d2 import text
from capdet_d2.boxes.views import Viewer
from capdet_d2.encoders.store import DECODE_AT_LEAST, FeatureStore, photos_that_fit
from capdet_d2.errors import CapdetError
from capdet_d2.inference.tiles import Tile, tile_boxes
from capdet_d2.labels import ABSENT, DOUBTFUL
from capdet_d2.pipeline.annotations import annotation, label_fields, polygons
from capdet_d2.pipeline.pseudo_boxes import Loaded, PhotoBoxes, find_boxes
from capdet_d2.readers import load_photo
from capdet_d2.storage.files import digest
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import PhotoStage, Stage, Timings

Dict = dict[str, Any]
FEWEST_INSIDE = 0.3  # The share of a real box that a tile must hold to keep it.


@dataclass(frozen=True)
class Crop:
    """Calling it decodes the `tile` of a photo that is `width` wide, perhaps smaller than it is."""

    path: Path
    width: int
    tile: Tile

    @property
    def size(self) -> tuple[int, int]:
        return self.tile[2] - self.tile[0], self.tile[3] - self.tile[1]

    def __call__(self) -> Image.Image:
        photo = load_photo(self.path, at_least=DECODE_AT_LEAST * self.width // self.size[0])
        left, top, right, bottom = (side * photo.width / self.width for side in self.tile)
        return photo.crop((left, top, right, bottom)).resize(self.size)


def tile_dicts(
    cfg: CfgNode,
    photos: list[tuple[Dict, bool]],
    classes: int,
    viewer: Viewer,
    boxes_key: str,
    already_stored: int,
    timings: Timings,
) -> list[Dict]:
    """Training dicts for the tiles of `photos`: each one's own dict, and whether its boxes are real."""
    if cfg.CAPDET.TRAIN.TILES == 1:
        return []
    if cfg.CAPDET.BOXES.PROPOSALS == "proposal_file":
        raise CapdetError(
            "A proposal file has no boxes for tiles. Set CAPDET.TRAIN.TILES to 1, or use other proposals."
        )
    tiles = [
        (photo, is_boxed, Crop(Path(photo["file_name"]), photo["width"], tile))
        for photo, is_boxed in photos
        for tile in tile_boxes(photo["width"], photo["height"], cfg.CAPDET.TRAIN.TILES)
    ]
    digests = [digest(photo["digest"], crop.tile) for photo, _, crop in tiles]
    room = max(photos_that_fit(viewer.encoder, cfg.CAPDET.ENCODER.STORE_GB) - already_stored, 0)
    store = FeatureStore("tiles", viewer.encoder, [crop for *_, crop in tiles], digests, capacity=room, timings=timings)
    store.fill()

    def load(index: int) -> tuple[int, Loaded]:
        _, is_boxed, crop = tiles[index]
        return index, Loaded("", crop, crop.size, store.grid(index), is_boxed)

    def find(index: int, loaded: Loaded) -> Record:
        # The caption is about the whole photo, so for a tile it is only a hint.
        photo = tiles[index][0]
        labels, strength = np.full(classes, ABSENT, np.int8), np.full(classes, text.DENIED)
        labels[photo["doubtful"]], strength[photo["present"]] = DOUBTFUL, text.HINTED
        return find_boxes(viewer, cfg.CAPDET.BOXES, loaded, labels, strength)

    keys = [digest(*numbered) for numbered in enumerate(digests)]
    stage = PhotoStage(Stage("tile boxes", 1, boxes_key, timings=timings), keys, load, lambda all_: [find(*all_[0])])
    dicts = []
    for index, ((photo, is_boxed, crop), found) in enumerate(zip(tiles, stage.collect(PhotoBoxes.of), strict=True)):
        if is_boxed:
            fields: Dict = {"annotations": _cut_to(crop, photo["annotations"], cfg.MODEL.MASK_ON)}
        else:
            masks = stage[index]["masks"].numpy() if cfg.MODEL.MASK_ON else [None] * len(found.boxes)
            boxes = zip(found.classes, found.boxes, masks, strict=True)
            fields = {"annotations": [annotation(label, box, crop.size, mask) for label, box, mask in boxes]}
            fields |= label_fields(found.labels)
        if fields["annotations"] or not fields.get("doubtful"):
            own = {"file_name": f"tile {index}", "width": crop.size[0], "height": crop.size[1], "crop": crop}
            dicts.append(own | {"digest": digests[index], "stored": index < room} | fields)
    return dicts


def _cut_to(crop: Crop, annotations: list[Dict], with_masks: bool) -> list[Dict]:
    kept = []
    for box in annotations:
        x, y, width, height = box["bbox"]
        whole = (np.array([x, y, x + width, y + height]) - crop.tile[:2] * 2) / (crop.size * 2)
        inside = whole.clip(0, 1)
        if np.prod(inside[2:] - inside[:2]) > FEWEST_INSIDE * np.prod(whole[2:] - whole[:2]):
            own = annotation(box["category_id"], inside, crop.size, None) | {"iscrowd": box["iscrowd"]}
            if with_masks and isinstance(box["segmentation"], list):
                own["segmentation"] = [
                    (np.reshape(o, (-1, 2)) - crop.tile[:2]).ravel().tolist() for o in box["segmentation"]
                ]
            elif with_masks:
                own["segmentation"] = polygons(np.zeros((2, 2), np.uint8), own["bbox"])
            kept.append(own)
    return kept

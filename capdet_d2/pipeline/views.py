"""The stages that add other pictures of the training photos: stored views, and tiles for small objects."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from capdet_d2 import text
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import settings_key
from capdet_d2.encoders.store import FeatureStore
from capdet_d2.encoders.vision import VisionEncoder, grid_size
from capdet_d2.errors import CapdetError
from capdet_d2.inference.tiles import Tiling, size_of, window_of
from capdet_d2.labels import ABSENT, DOUBTFUL
from capdet_d2.pipeline.collages import Collage, Piece, draw_collages
from capdet_d2.pipeline.knowledge import FEWEST_TO_OVERRULE
from capdet_d2.pipeline.pseudo_boxes import Loaded, dict_fields, find_boxes
from capdet_d2.storage.files import digest
from capdet_d2.storage.records import Record
from capdet_d2.storage.sequences import spooled
from capdet_d2.storage.stages import PhotoStage, Stage, Timings

Dict = dict[str, Any]
MOST_VIEWED = 4000  # Photos. It does not follow the views' count, so that a smaller count finds its views in the cache.


class Pictures:
    """Encodes pictures that are drawn from the photos. The feature store has `room` for so many more."""

    def __init__(self, encoder: VisionEncoder, room: int, timings: Timings) -> None:
        self.encoder, self.room, self.timings = encoder, room, timings

    def stored(self, collages: Sequence[Collage]) -> tuple[list[Dict], FeatureStore]:
        """Dataset dicts without boxes."""
        digests = [collage.digest for collage in collages]
        store = FeatureStore("views", self.encoder, collages, digests, capacity=self.room, timings=self.timings)
        store.fill()
        self.room -= store.entries.capacity
        dicts = [
            {"file_name": f"view {key}", "width": collage.size[0], "height": collage.size[1], "crop": collage}
            | {"digest": key, "stored": index < store.entries.capacity}
            for index, (collage, key) in enumerate(zip(collages, digests, strict=True))
        ]
        return dicts, store

    def labelled(self, collages: Sequence[Collage]) -> Sequence[Dict]:
        """Dataset dicts with the photos' boxes and labels."""
        return spooled(own | collage.fields() for own, collage in zip(self.stored(collages)[0], collages, strict=True))


def typical_side(photos: Sequence[Dict]) -> float:
    """The side of a box as a share of its photo's: the median of each class, then their geometric mean.

    A class with a few real boxes goes by those.
    """
    sides: dict[int, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for photo in photos:
        for box in photo["annotations"]:
            if not box["iscrowd"]:
                share = math.prod(box["bbox"][2:]) / (photo["width"] * photo["height"])
                sides[box["category_id"]]["score" in box].append(math.sqrt(max(share, 1e-8)))
    medians = [median(real if len(real) >= FEWEST_TO_OVERRULE else real + pseudo) for real, pseudo in sides.values()]
    return geometric_mean(medians) if medians else 1.0


def draw_views(encoder: VisionEncoder, photos: Sequence[Dict], count: int, zoom: float) -> list[Collage]:
    if not photos or not count:
        return []
    photos = heapq.nsmallest(max(count, MOST_VIEWED), photos, key=lambda photo: photo["digest"])
    grids = (grid_size(photo["width"], photo["height"], encoder.patches) for photo in photos)
    sizes = [(columns * encoder.patch_size, rows * encoder.patch_size) for rows, columns in grids]
    collages: list[Collage] = []
    for turn in range(math.ceil(count / len(photos))):
        drawn = draw_collages(photos, sizes, turn, zoom)
        collages += sorted(drawn, key=lambda collage: collage.digest)[: count - len(collages)]
    return collages


def tile_dicts(
    cfg: CfgNode, pictures: Pictures, photos: Iterable[tuple[Dict, bool]], classes: int, viewer: Viewer, maps_key: str
) -> list[Dict]:
    """Training dicts for the tiles of `photos`: each one's own dict, and whether its boxes are real."""
    settings, tiling = cfg.CAPDET.BOXES, Tiling.of(cfg.CAPDET.TILING)
    if cfg.CAPDET.TRAIN.TILES == 1:
        return []
    if settings.PROPOSALS == "proposal_file":
        raise CapdetError(
            "A proposal file has no boxes for tiles. Set CAPDET.TRAIN.TILES to 1, or use other proposals."
        )
    tiles, are_boxed = [], []
    for photo, is_boxed in photos:
        size = photo["width"], photo["height"]
        for tile in tiling.boxes(*size, cfg.CAPDET.TRAIN.TILES):
            tiles.append(Collage([Piece(photo, window_of(tile, size))], size_of(tile)))
            are_boxed.append(is_boxed)
    dicts, store = pictures.stored(tiles)

    def load(index: int) -> Loaded:
        # The caption is about the whole photo, so for a tile it is only a hint.
        tile, photo = tiles[index], tiles[index].pieces[0].photo
        labels, strength = np.full(classes, ABSENT, np.int8), np.full(classes, text.DENIED)
        labels[photo["doubtful"]], strength[photo["present"]] = DOUBTFUL, text.HINTED
        return Loaded("", tile, tile.size, store.grid(index), are_boxed[index], labels, strength)

    def find(batch: list[Loaded]) -> list[Record]:
        return [find_boxes(viewer, settings, loaded, loaded.settled_labels(viewer)) for loaded in batch]

    wholes = [tile.pieces[0].photo for tile in tiles]
    keys = [
        digest(own["digest"], whole["present"], whole["doubtful"], is_boxed)
        for own, whole, is_boxed in zip(dicts, wholes, are_boxed, strict=True)
    ]
    inputs = store.key, maps_key, settings_key(settings), cfg.CAPDET.MAPS.SCALES, viewer.encoder.instance_sharpness
    stage = PhotoStage(Stage("tile boxes", 3, inputs, timings=pictures.timings), keys, load, find)
    fields = stage.collect(
        lambda index, found: (
            tiles[index].fields()
            if are_boxed[index]
            else dict_fields(found, tiles[index].size, settings.SURE_ABOVE, cfg.MODEL.MASK_ON)
        )
    )
    known = zip(dicts, fields, are_boxed, strict=True)
    return [own | added for own, added, is_boxed in known if is_boxed or added["annotations"] or not added["doubtful"]]

"""Other views of the training photos: mirrored, at other scales, and four to a picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from PIL import Image

from capdet_d2.boxes.outlines import box_outline
from capdet_d2.config import has_dense_head
from capdet_d2.encoders.store import DECODE_AT_LEAST
from capdet_d2.inference.tiles import Window, crop
from capdet_d2.labels import IGNORED
from capdet_d2.readers import load_photo
from capdet_d2.storage.files import digest, unchanged

Dict = dict[str, Any]
WHOLE: Window = (0, 0, 1, 1)
FEWEST_INSIDE = 0.3  # The share of a box that a piece must hold to keep it.


class Piece(NamedTuple):
    """The `window` of a photo, which fills a `slot` of the picture."""

    photo: Dict
    window: Window
    slot: Window = WHOLE
    mirrored: bool = False

    def place(self, points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Points [N, 2] in the photo's pixels -> those of a picture of `size`."""
        window, slot = np.reshape(self.window, (2, 2)), np.reshape(self.slot, (2, 2))
        within = (points / (self.photo["width"], self.photo["height"]) - window[0]) / (window[1] - window[0])
        if self.mirrored:
            within[:, 0] = 1 - within[:, 0]
        return (slot[0] + within * (slot[1] - slot[0])) * size


@dataclass(frozen=True)
class Collage:
    """Calling it draws the picture."""

    pieces: Sequence[Piece]
    size: tuple[int, int]

    @property
    def digest(self) -> str:
        return digest(self.size, [(piece.photo["digest"], *piece[1:]) for piece in self.pieces])

    def __call__(self) -> Image.Image:
        picture = Image.new("RGB", self.size)
        for entry, window, slot, mirrored in self.pieces:
            with unchanged(path := Path(entry["file_name"]), entry["digest"]):
                photo = load_photo(path, at_least=round(DECODE_AT_LEAST / (window[2] - window[0])))
            left, top, right, bottom = (round(share * side) for share, side in zip(slot, self.size * 2, strict=True))
            part = crop(photo, window, (right - left, bottom - top))
            picture.paste(part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else part, (left, top))
        return picture

    def fields(self) -> Dict:
        """The boxes and labels of its dataset dict. A class of the photos that has no box here is doubtful."""
        annotations = self.annotations()
        present = {box["category_id"] for box in annotations if not box["iscrowd"]}
        possible = {label for piece in self.pieces for label in (*piece.photo["present"], *piece.photo["doubtful"])}
        return {"annotations": annotations, "present": sorted(present), "doubtful": sorted(possible - present)}

    def annotations(self) -> list[Dict]:
        """The photos' boxes in the picture's pixels. What is left of one that is mostly cut off is ignored."""
        placed = []
        for piece in self.pieces:
            slot = np.reshape(piece.slot, (2, 2)) * self.size
            for box in piece.photo["annotations"]:
                x, y, width, height = box["bbox"]
                whole = np.sort(piece.place(np.array([[x, y], [x + width, y + height]]), self.size), axis=0)
                start, end = whole.clip(*slot)
                share = np.prod(end - start) / max(np.prod(whole[1] - whole[0]), 1e-9)
                if share > 0:
                    own = box | {"bbox": [*start.tolist(), *(end - start).tolist()]}
                    if isinstance(box.get("segmentation"), list):
                        outlines = (piece.place(np.reshape(line, (-1, 2)), self.size) for line in box["segmentation"])
                        own["segmentation"] = [line.clip(*slot).ravel().tolist() for line in outlines]
                    elif "segmentation" in box:  # Run lengths cannot be moved.
                        own |= {"segmentation": [box_outline(own["bbox"])], "outlined": False}
                    placed.append(own if share >= FEWEST_INSIDE else own | {"iscrowd": 1, "weight": IGNORED})
        return placed


def has_fresh_views(cfg: CfgNode) -> bool:
    """Whether each step draws and encodes views of its own. That takes a GPU, and a model that works on batches."""
    model, settings = cfg.MODEL, cfg.CAPDET
    parts = model.META_ARCHITECTURE, model.PROPOSAL_GENERATOR.NAME
    is_dense = has_dense_head(cfg) and parts == ("StoredFeatureRCNN", "DenseProposals")
    is_wanted = settings.GPU.FRESH_VIEWS and settings.VIEWS.PER_PHOTO and not settings.TRIPLET.JOINT_WEIGHT
    return bool(is_dense and is_wanted and model.DEVICE.startswith("cuda"))


def view_zoom(cfg: CfgNode) -> float:
    """Views show things as large as prediction will."""
    return math.sqrt(max(cfg.CAPDET.ENCODER.TEST_PATCHES / cfg.CAPDET.ENCODER.PATCHES, 1))


def draw_collages(photos: Sequence[Dict], sizes: Sequence[tuple[int, int]], turn: int, zoom: float) -> list[Collage]:
    """A view of each photo, of `sizes`, that shows things about `zoom` times as large. Even turns join four photos.

    A photo's view follows from its content, and its partners are its neighbours in an order that does too. So added
    photos leave most views as they were, and their features in the cache.
    """
    ring = sorted(range(len(photos)), key=lambda index: digest(photos[index]["digest"], turn))
    collages = {}
    for place, index in enumerate(ring):
        rng = Random(digest(photos[index]["digest"], turn))
        group = [photos[ring[(place + step) % len(ring)]] for step in range(1 if turn % 2 else 4)]
        collages[index] = Collage(draw_pieces(group, sizes[index], zoom, rng, mirrored=turn == 1), sizes[index])
    return [collages[index] for index in range(len(photos))]


def draw_pieces(
    photos: Sequence[Dict], size: tuple[int, int], zoom: float, rng: Random, mirrored: bool = False
) -> list[Piece]:
    """One photo enlarged, or four around a random corner. Unless all are to be `mirrored`, about half are."""
    if len(photos) == 1:
        slots, octaves = [WHOLE], (0.0, 0.5)
    else:
        x, y = rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7)
        slots, octaves = [(0, 0, x, y), (x, 0, 1, y), (0, y, x, 1), (x, y, 1, 1)], (-1.0, 0.0)
    pieces = []
    for photo, slot in zip(photos, slots, strict=True):
        window = _window(photo, slot, size, zoom * 2 ** rng.uniform(*octaves), rng)
        pieces.append(Piece(photo, window, slot, mirrored or rng.random() < 0.5))
    return pieces


def _window(photo: Dict, slot: Window, size: tuple[int, int], scale: float, rng: Random) -> Window:
    """At a `scale` of 1 the whole photo would have the picture's area. It is enlarged if it would not fill the slot."""
    shown = np.array([photo["width"], photo["height"]])
    shown = shown * scale * np.sqrt(np.prod(size) / shown.prod())
    extent = np.subtract(slot[2:], slot[:2]) * size / shown
    width, height = (extent / max(extent.max(), 1)).tolist()
    left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
    return left, top, min(left + width, 1), min(top + height, 1)

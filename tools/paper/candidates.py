"""EdgeBoxes' candidates. They cost more than all that ranks them, so each photo's are computed once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_convert

from capdet_d2.boxes.opencv_proposals import edge_boxes
from capdet_d2.readers import Photo, load_photo
from capdet_d2.storage.files import file_digest, write_json
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import PhotoStage, Stage


def shrunk(photo: Image.Image, side: int) -> Image.Image:
    small = photo.copy()
    small.thumbnail((side, side))
    return small


def edge_box_stage(paths: Sequence[Path], side: int, count: int) -> PhotoStage:
    """Each record's "boxes" are xyxy shares of the photo, best first, found at no more than `side` pixels."""

    def find(photo: Image.Image) -> Record:
        return {"boxes": edge_boxes(np.asarray(photo), count) / torch.tensor(photo.size * 2)}

    return PhotoStage(
        Stage("edge boxes", 1, side, count),
        [file_digest(path) for path in paths],
        lambda index: shrunk(load_photo(paths[index]), side),
        lambda batch: [find(photo) for photo in batch],
    )


def write_proposals(path: Path, photos: Sequence[Photo], side: int, count: int) -> None:
    """The file that `CAPDET.BOXES.PROPOSAL_FILE` takes."""
    found = edge_box_stage([photo.path for photo in photos], side, count).collect(lambda _, record: record["boxes"])
    entries = []
    for photo, shares in zip(photos, found, strict=True):
        boxes = box_convert(shares.double() * torch.tensor([photo.width, photo.height] * 2), "xyxy", "xywh")
        entries += [{"file_name": photo.file_name, "bbox": box} for box in boxes.round(decimals=1).tolist()]
    write_json(path, entries)

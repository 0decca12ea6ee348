"""The objects found in one photo, as arrays. Every output is made from these, with or without torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from capdet_d2.boxes.outlines import box_outline, polygons
from capdet_d2.boxes.pasting import mask_in_window, pixel_window
from capdet_d2.errors import CapdetError
from capdet_d2.extras import optional
from capdet_d2.outputs.drawing import Mark, draw_marks
from capdet_d2.outputs.video import read_frame
from capdet_d2.readers import load_photo

PICTURE_SIDES = (320, 1920)  # Labels need some room, and larger pictures only take longer.

# A file, a PIL image, or an RGB array [H, W, 3].
PhotoLike = str | Path | Image.Image | np.ndarray


def upright_photo(source: PhotoLike) -> Image.Image:
    if not isinstance(source, np.ndarray):
        return load_photo(source)
    if source.dtype != np.uint8 or not source.size or not (source.ndim == 2 or source.shape[2:] in ((3,), (4,))):
        raise CapdetError(f"A photo as an array must be uint8 RGB [H, W, 3], not {source.dtype} {list(source.shape)}.")
    return load_photo(Image.fromarray(source))


def coco_bboxes(corners: np.ndarray) -> np.ndarray:
    """xyxy boxes [N, 4] as x, y, width and height, in hundredths of a pixel."""
    corners = corners.astype(float).round(2)
    return np.column_stack([corners[:, :2], (corners[:, 2:] - corners[:, :2]).round(2)])


class Origin(NamedTuple):
    """Where a photo came from. A file is read again when it is needed, so that many results take little memory."""

    path: Path | None = None
    frame: int | None = None
    pixels: Image.Image | np.ndarray | None = None

    def load(self) -> Image.Image:
        if self.pixels is not None:
            return upright_photo(self.pixels)
        if self.path is None:
            raise CapdetError("This result does not know its photo. Those of `predict` and `stream` do.")
        return upright_photo(self.path if self.frame is None else read_frame(self.path, self.frame))


@dataclass(frozen=True, eq=False)
class Objects:
    """What `OnnxDetector` finds in one photo, best first. Index it as an array to keep some: `found[:3]`.

    It has `Result`'s `path`, `frame`, `draw`, `crops`, `rows` and `to_supervision`.

    Attributes:
        boxes: float32 [N, 4]: left, top, right and bottom in the upright photo's pixels.
        scores: float32 [N], from 0 to 1.
        labels: int64 [N]: indices into `names`.
        names: The classes that were looked for.
        size: The upright photo's width and height.
        box_masks: If masks were asked for, [N, S, S] in 0-1, each spanning its box.
        track_ids: If tracking was asked for, int64 [N].
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    names: Sequence[str]
    size: tuple[int, int]
    box_masks: np.ndarray | None = field(default=None, repr=False)
    track_ids: np.ndarray | None = None
    origin: Origin = field(default_factory=Origin, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: Any) -> "Objects":
        rows = np.atleast_1d(np.arange(len(self))[chosen])
        arrays = {name: getattr(self, name) for name in ("boxes", "scores", "labels", "box_masks", "track_ids")}
        return replace(self, **{name: values[rows] for name, values in arrays.items() if values is not None})

    @property
    def path(self) -> Path | None:
        """The photo's or the video's file, if it came from one."""
        return self.origin.path

    @property
    def frame(self) -> int | None:
        """The frame's number in its video, from 0."""
        return self.origin.frame

    @property
    def masks(self) -> np.ndarray | None:
        """bool [N, height, width], if masks were asked for."""
        if self.box_masks is None:
            return None
        masks = np.zeros((len(self), *self.size[::-1]), bool)
        for pasted, mask, box in zip(masks, self.box_masks, self.boxes.tolist(), strict=True):
            left, top, right, bottom = window = pixel_window(box, self.size)
            pasted[top:bottom, left:right] = mask_in_window(mask, box, window)
        return masks

    def draw(self, photo: PhotoLike | None = None) -> Image.Image:
        """The photo with its boxes, names, scores and masks, as a PIL image of 320 to 1,920 pixels along.

        Args:
            photo: A picture to draw on instead, at any scale.
        """
        picture = self.origin.load() if photo is None else upright_photo(photo)
        longest = min(max(*picture.size, PICTURE_SIDES[0]), PICTURE_SIDES[1])
        return draw_marks(picture, self.marks(), longest)

    def crops(self) -> list[Image.Image]:
        """Each box's part of the photo, as a PIL image at the photo's full resolution."""
        if not len(self):
            return []
        photo = self.origin.load()
        return [photo.crop(pixel_window(box, photo.size)) for box in self.boxes.tolist()]

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each object, as in predictions.json. `pandas.DataFrame` takes the list."""
        place: dict[str, Any] = {} if self.path is None else {"file_name": str(self.path)}
        place |= {} if self.frame is None else {"frame": self.frame}
        rows = []
        for index, bbox in enumerate(coco_bboxes(self.boxes).tolist()):
            label, score = self.names[self.labels[index]], round(float(self.scores[index]), 6)
            row = place | {"label": label, "score": score, "bbox": bbox}
            if self.track_ids is not None:
                row["track_id"] = int(self.track_ids[index])
            if self.box_masks is not None:
                row["segmentation"] = polygons(self.box_masks[index], bbox) or [box_outline(bbox)]
            rows.append(row)
        return rows

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with the names in `data["class_name"]`, and any masks and track ids."""
        return optional("supervision", "to_supervision").Detections(
            xyxy=self.boxes,
            mask=self.masks,
            confidence=self.scores,
            class_id=self.labels,
            tracker_id=self.track_ids,
            data={"class_name": np.array(self.names, dtype=str)[self.labels]},
        )

    def marks(self) -> list[Mark]:
        marks = []
        for index, label in enumerate(self.labels.tolist()):
            name = self.names[label] if self.track_ids is None else f"#{self.track_ids[index]} {self.names[label]}"
            mask = None if self.box_masks is None else self.box_masks[index]
            shares = (self.boxes[index] / (self.size * 2)).tolist()
            marks.append(Mark(shares, name, float(self.scores[index]), label, mask))
        return marks

    def _repr_png_(self) -> bytes | None:
        return self.draw()._repr_png_()

"""Detectron2's `Instances`, which also knows its photo and its classes' names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Boxes, Instances
from PIL import Image

from capdet_d2.inference.objects import Objects, Origin, PhotoLike

_OPTIONAL = ("box_masks", "track_ids")


def as_objects(found: Instances, names: Sequence[str]) -> Objects:
    found = found.to("cpu")
    arrays = found.pred_boxes.tensor.numpy(), found.scores.numpy(), found.pred_classes.numpy()
    others = {name: found.get(name).numpy() for name in _OPTIONAL if found.has(name)}
    return Objects(*arrays, names, found.image_size[::-1], **others)


def as_instances(objects: Objects) -> Instances:
    """Any masks stay "box_masks", which span their box."""
    return Instances(objects.size[::-1], **_fields(objects))


def _fields(objects: Objects) -> dict[str, Any]:
    arrays = {"scores": objects.scores, "pred_classes": objects.labels}
    arrays |= {name: values for name in _OPTIONAL if (values := getattr(objects, name)) is not None}
    tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
    return {"pred_boxes": Boxes(torch.from_numpy(objects.boxes))} | tensors


class Result(Instances):
    """What `Detector` finds in one photo: Detectron2's `Instances`, best first. A notebook shows it as a picture.

    Index it to keep some objects: `found[found.scores > 0.8]`.

    Attributes:
        pred_boxes: `Boxes`: left, top, right and bottom in the upright photo's pixels.
        scores: float32 [N], from 0 to 1.
        pred_classes: int64 [N]: indices into `names`.
        pred_masks: If masks were asked for, bool [N, height, width].
        box_masks: With them, the same masks in 0-1, [N, S, S], each spanning its box. `draw` and `rows` use these.
        track_ids: If tracking was asked for, int64 [N].

    Example:
        (found,) = detector.predict("photo.jpg", masks=True)
        found[found.scores > 0.8].draw().save("sure.jpg")
        rows, crops, detections = found.rows(), found.crops(), found.to_supervision()
    """

    def __init__(self, image_size: tuple[int, int], names: Sequence[str], origin: Origin, **fields: Any) -> None:
        super().__init__(image_size, **fields)
        self._names, self._origin = names, origin

    @classmethod
    def of(cls, objects: Objects) -> "Result":
        found = cls(objects.size[::-1], objects.names, objects.origin, **_fields(objects))
        if found.has("box_masks"):
            found.pred_masks = paste_masks_in_image(found.box_masks, found.pred_boxes, found.image_size).bool()
        return found

    @property
    def names(self) -> Sequence[str]:
        """The classes that were looked for."""
        return self._names

    @property
    def path(self) -> Path | None:
        """The photo's or the video's file, if it came from one."""
        return self._origin.path

    @property
    def frame(self) -> int | None:
        """The frame's number in its video, from 0."""
        return self._origin.frame

    def draw(self, photo: PhotoLike | None = None) -> Image.Image:
        """The photo with its boxes, names, scores and masks, as a PIL image of 320 to 1,920 pixels along.

        Args:
            photo: A picture to draw on instead, at any scale.
        """
        return self._objects().draw(photo)

    def crops(self) -> list[Image.Image]:
        """Each box's part of the photo, as a PIL image at the photo's full resolution."""
        return self._objects().crops()

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each object, as in predictions.json. `pandas.DataFrame` takes the list."""
        return self._objects().rows()

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with the names in `data["class_name"]`, and any masks and track ids."""
        detections = replace(self._objects(), box_masks=None).to_supervision()
        detections.mask = self.pred_masks.cpu().numpy() if self.has("pred_masks") else None
        return detections

    def to(self, *arguments: Any, **options: Any) -> "Result":
        return self._with_fields_of(super().to(*arguments, **options))

    def __getitem__(self, chosen: Any) -> "Result":
        return self._with_fields_of(super().__getitem__(chosen))

    def _with_fields_of(self, other: Instances) -> "Result":
        return Result(self.image_size, self._names, self._origin, **other.get_fields())

    def _objects(self) -> Objects:
        return replace(as_objects(self, self._names), origin=self._origin)

    def _repr_png_(self) -> bytes | None:
        return self._objects()._repr_png_()

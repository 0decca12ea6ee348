"""The photos and boxes that a run trained on, read back from its folder."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.readers import UnreadablePhoto, photo_size
from capdet_d2.readers.text_files import read_json_list
from capdet_d2.storage.files import digest
from capdet_d2.storage.photo_files import found_in
from capdet_d2.storage.sequences import picked, spooled

if TYPE_CHECKING:
    from capdet_d2.storage.run_folder import RunFolder

Dict = dict[str, Any]


class TrainingBox(NamedTuple):
    label: int  # Index of the run's class.
    bbox: list[float]  # x, y, width, height in the upright photo's pixels.
    score: float | None  # A real box has none.
    crowd: bool
    segmentation: Any = None  # As in COCO.


@dataclass(frozen=True)
class BoxedPhoto:
    file_name: str
    path: Path
    size: tuple[int, int]
    captions: list[str]
    labels: list[int]
    held_out: bool
    boxes: list[TrainingBox] = field(default_factory=list)
    digest: str = ""  # Of the file's content. Format 1 has none.
    source_id: int | None = None
    tagged: bool = False
    doubtful: Sequence[int] = ()
    checked: Sequence[int] = ()  # The classes of which the real boxes are all that it holds.
    rejected: Sequence[TrainingBox] = ()
    has_given_boxes: bool = False  # They came with the training's inputs, and not as corrections.

    def told(self) -> str:
        real = [box for box in self.boxes if box.score is None]
        return told_digest([box[:2] for box in real], [box[:2] for box in self.rejected], self.checked)

    def shares(self, box: TrainingBox) -> list[float]:
        """The box as xyxy shares of the photo."""
        x, y, width, height = box.bbox
        corners = x, y, x + width, y + height
        return [min(max(corner / side, 0), 1) for corner, side in zip(corners, self.size * 2, strict=True)]

    def check(self) -> None:
        """Raises UnreadablePhoto if the file is gone, or is plainly not the one that was boxed."""
        if photo_size(self.path) != self.size:
            raise UnreadablePhoto(f"{self.path} has changed since the training.", "photo has another size now")


def told_digest(real: Iterable[tuple], rejected: Iterable[tuple], checked: Iterable[int]) -> str:
    """Of what the user has said about a photo, or empty if that is nothing. A box is a label and a bbox."""
    boxes = [
        sorted((label, *(round(float(side), 2) for side in bbox)) for label, bbox in own) for own in (real, rejected)
    ]
    told = *boxes, sorted(checked)
    return digest(told) if any(told) else ""


def read_training_boxes(run: "RunFolder", images: Path | None = None) -> Sequence[BoxedPhoto]:
    """`images` is the photos' folder, if they have been moved."""
    if images and not images.is_dir():
        raise CapdetError(f"{images} is not a folder. Give the folder that holds the training photos.")
    info = run.finished_info()
    classes = range(len(info.classes))
    try:
        recorded = (_photo(*pair, classes, images) for pair in _with_annotations(run.pseudo_boxes_file))
        photos = spooled(_from_format_1(photo, classes) if info.format == 1 else photo for photo in recorded)
    except (LookupError, TypeError):
        raise CapdetError(f"{run.pseudo_boxes_file} is damaged. Restore it from a copy, or train again.") from None
    if images and not any(found_in(images, photo.path, photo.file_name) for photo in photos):
        names = examples(photo.file_name for photo in photos)
        raise CapdetError(f"{images} holds none of the training photos ({names}). Check --images.")
    return photos


def _with_annotations(path: Path) -> Iterator[tuple[Dict, Sequence[Dict]]]:
    """Each image of a COCO file, with its annotations."""
    annotations, places = read_json_list(path, "annotations"), defaultdict[int, array](lambda: array("q"))
    for place, box in enumerate(annotations):
        places[box["image_id"]].append(place)
    for image in read_json_list(path, "images"):
        yield image, picked(annotations, places.pop(image["id"], ()))
    if places:
        raise LookupError("An annotation has no image.")


def _photo(image: Dict, annotations: Sequence[Dict], classes: range, folder: Path | None) -> BoxedPhoto:
    def as_box(own: Dict) -> TrainingBox:
        label, is_crowd = classes[own["category_id"] - 1], bool(own["iscrowd"])
        return TrainingBox(label, own["bbox"], own.get("score"), is_crowd, own.get("segmentation", []))

    path = Path(image["path"])
    return BoxedPhoto(
        image["file_name"],
        (folder and found_in(folder, path, image["file_name"])) or path,
        (image["width"], image["height"]),
        image["captions"],
        [classes[label - 1] for label in image["labels"]],
        image["held_out"],
        list(map(as_box, annotations)),
        digest=image.get("digest", ""),
        source_id=image.get("source_id"),
        tagged=image.get("tagged", False),
        doubtful=[classes[label - 1] for label in image.get("doubtful", ())],
        checked=[classes[label - 1] for label in image.get("checked", ())],
        rejected=[
            TrainingBox(classes[box["category_id"] - 1], box["bbox"], None, False) for box in image.get("rejected", ())
        ],
        has_given_boxes=image.get("given", False),
    )


def _from_format_1(photo: BoxedPhoto, classes: range) -> BoxedPhoto:
    """It had real boxes only in whole photos, which lost their captions."""
    is_boxed = not photo.captions and all(box.score is None for box in photo.boxes)
    return replace(photo, checked=classes, has_given_boxes=True) if is_boxed else photo

"""A benchmark's folder, and the boxes that people drew on its photos."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.evaluation.metrics import Record
from capdet_d2.readers import Photo, read_classes, read_collection, read_json


@dataclass(frozen=True)
class Truth:
    """Photos in `images`, and their boxes in COCO's format."""

    images: Path
    instances: Record

    @property
    def paths(self) -> list[Path]:
        return [self.images / image["file_name"] for image in self.instances["images"]]

    @property
    def class_ids(self) -> dict[str, int]:
        return {category["name"]: category["id"] for category in self.instances["categories"]}

    def photos(self, keep: Callable[[Record], bool]) -> "Truth":
        images = [image for image in self.instances["images"] if keep(image)]
        ids = {image["id"] for image in images}
        boxes = [box for box in self.instances["annotations"] if box["image_id"] in ids]
        return replace(self, instances=self.instances | {"images": images, "annotations": boxes})

    def first(self, count: int) -> "Truth":
        ids = {image["id"] for image in self.instances["images"][:count]}
        return self.photos(lambda image: image["id"] in ids)

    def showing(self, name: str) -> "Truth":
        """The photos that show this class, with its boxes only."""
        boxes = [box for box in self.instances["annotations"] if box["category_id"] == self.class_ids[name]]
        ids = {box["image_id"] for box in boxes}
        return replace(self, instances=self.instances | {"annotations": boxes}).photos(lambda image: image["id"] in ids)

    def renamed(self, names: dict[str, str]) -> "Truth":
        categories = [own | {"name": names[own["name"]]} for own in self.instances["categories"]]
        return replace(self, instances=self.instances | {"categories": categories})


@dataclass(frozen=True)
class Dataset:
    """`folder` holds train/, val/, classes.txt, and COCO files named captions_SPLIT.json and instances_SPLIT.json.

    instances_few.json has the boxes of a few training photos.
    """

    folder: Path

    @classmethod
    def at(cls, folder: str | Path) -> "Dataset":
        """Checked at once, so that a wrong folder does not wait for the trainings before it."""
        dataset = cls(Path(folder).resolve())
        dataset.truth()
        return dataset

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def classes_file(self) -> Path:
        return self.folder / "classes.txt"

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in read_classes(self.classes_file)]

    def images(self, split: str = "train") -> Path:
        return self.folder / split

    def captions_file(self, split: str = "train") -> Path:
        return self.folder / f"captions_{split}.json"

    def boxes_file(self, split: str = "train") -> Path:
        return self.folder / f"instances_{split}.json"

    def photos(self) -> list[Photo]:
        """The training photos, with their captions."""
        return read_collection(self.images(), self.captions_file()).photos

    def truth(self, split: str = "val") -> Truth:
        """With the photos in the order of their names."""
        instances = read_json(self.boxes_file(split))
        images = sorted(instances["images"], key=lambda image: image["file_name"])
        return Truth(self.images(split), instances | {"images": images})

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self.class_names]:
            raise CapdetError(f"This variant needs classes that {self.name} lacks: {', '.join(missing)}.")

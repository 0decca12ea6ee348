"""Registers users' captioned and boxed photos.

A captioned dataset's dicts have "captions" and "tagged", and its metadata may have `classes` (name -> synonyms).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from capdet_d2.data.coco_format import as_coco
from capdet_d2.data.voc import read_voc
from capdet_d2.errors import CapdetError
from capdet_d2.readers import BoxedCollection, Collection, Photo, ReadOptions, read_boxes, read_classes, read_collection
from capdet_d2.readers.splits import Purpose
from capdet_d2.readers.unpacked import with_own_file
from capdet_d2.storage.files import cache_dir, digest, write_json
from capdet_d2.storage.sequences import spooled

Classes = str | Path | Sequence[str] | Mapping[str, Sequence[str]]
_OPTIONS = [field.name for field in fields(ReadOptions)]


def class_synonyms(classes: Classes, encoding: str | None = None) -> dict[str, tuple[str, ...]]:
    """Name -> synonyms, from a classes file, a list of names or such a mapping."""
    if isinstance(classes, str | Path):
        return {entry.name: entry.synonyms for entry in read_classes(classes, encoding)}
    return {name: tuple(classes[name]) if isinstance(classes, Mapping) else () for name in classes}


def register_caption_dataset(
    name: str, images: str | Path, captions: str | Path | None = None, classes: Classes | None = None, **options: Any
) -> None:
    """Register a folder of photos with their captions or tags. `options` are the fields of `ReadOptions`.

    Without `classes`, training takes them from the captions.
    """
    read_options = ReadOptions(**options)
    synonyms = {} if classes is None else class_synonyms(classes, read_options.encoding)
    words = [word for own, others in synonyms.items() for word in (own, *others)]
    collection = read_collection(Path(images), Path(captions) if captions else None, read_options, words)
    dicts = (
        _photo_dict(photo, number) | {"captions": photo.captions, "tagged": photo.tagged}
        for number, photo in enumerate(collection.photos, 1)
    )
    metadata: dict[str, Any] = {"classes": synonyms, "thing_classes": list(synonyms)} if synonyms else {}
    _register(name, dicts, **_reading_notes(collection), **metadata)


def register_box_dataset(
    name: str,
    images: str | Path,
    boxes: str | Path,
    classes: Classes | None = None,
    *,
    purpose: Purpose = "training",
    split: str | None = None,
    encoding: str | None = None,
) -> None:
    """Register photos with COCO, YOLO or VOC boxes.

    Of a dataset with splits, "training" takes train and "evaluation" takes val, unless `split` names others.
    """
    collection = read_boxes(Path(boxes), Path(images), purpose=purpose, split=split, encoding=encoding)
    coco = as_coco(collection)
    numbers = {key: number for number, key in enumerate(sorted(collection.categories))}
    dicts: dict[int, dict[str, Any]] = {
        image["id"]: _photo_dict(entry.photo, 0) | {"image_id": image["id"], "annotations": []}
        for image, entry in zip(coco["images"], collection.photos, strict=True)
    }
    for box in coco["annotations"]:
        own = {"bbox_mode": BoxMode.XYWH_ABS, "category_id": numbers[box["category_id"]]}
        dicts[box["image_id"]]["annotations"].append(box | own)
    for own, entry in zip(dicts.values(), collection.photos, strict=True):
        if not entry.complete:
            own["complete"] = False
        if entry.rejected:
            own["rejected"] = [
                {"bbox": box.xywh, "bbox_mode": BoxMode.XYWH_ABS, "category_id": numbers[box.category_id], "iscrowd": 0}
                for box in entry.rejected
            ]
    # Detectron2's evaluator reads the truth from a file.
    json_file = cache_dir() / "instances" / f"{digest(coco)}.json"
    write_json(json_file, coco)
    _register(
        name,
        dicts.values(),
        **_reading_notes(collection),
        thing_classes=[collection.categories[key] for key in numbers],
        thing_dataset_id_to_contiguous_id=numbers,
        json_file=str(json_file),
        **({} if classes is None else {"classes": class_synonyms(classes, encoding)}),
    )


def register_config_datasets(cfg: CfgNode, names: Sequence[str] | None = None) -> None:
    """Register `CAPDET.DATASETS`, or those among `names`. Files are read anew, since they may have been edited."""
    for entry in cfg.CAPDET.DATASETS:
        is_mapping = isinstance(entry, Mapping)
        own_keys = ["boxes", "split", "encoding"] if is_mapping and "boxes" in entry else ["captions", *_OPTIONS]
        allowed = ["name", "images", "classes", *own_keys]
        if not is_mapping or not {"name", "images"} <= set(entry) <= set(allowed):
            raise CapdetError(
                f"Cannot read {entry!r} in CAPDET.DATASETS. It needs name and images, "
                f"and may have {', '.join(allowed[2:])}."
            )
        if names is not None and entry["name"] not in names:
            continue
        if "boxes" in entry:
            register_box_dataset(**entry, purpose="training" if entry["name"] in cfg.DATASETS.TRAIN else "evaluation")
        else:
            register_caption_dataset(**entry)


def is_voc(name: str) -> bool:
    return all(MetadataCatalog.get(name).get(key) for key in ("dirname", "split", "year"))


def dataset_dicts(name: str) -> Sequence[dict[str, Any]]:
    if name not in DatasetCatalog:
        raise CapdetError(f"There is no dataset {name!r}. List it in CAPDET.DATASETS, or register it from Python.")
    if is_voc(name):
        metadata = MetadataCatalog.get(name)
        return read_voc(Path(metadata.dirname), metadata.split, metadata.thing_classes)
    return load.dicts if isinstance(load := DatasetCatalog[name], _Spooled) else load()


def _reading_notes(collection: Collection | BoxedCollection) -> dict[str, Any]:
    return {"skipped": collection.skipped, "summary": collection.summary(), "left_out": collection.splits.left_out}


def _photo_dict(photo: Photo, number: int) -> dict[str, Any]:
    return {
        "file_name": str(photo.path.absolute()),
        "relative_name": photo.file_name,
        "image_id": number if photo.image_id is None else photo.image_id,
        "width": photo.width,
        "height": photo.height,
    }


class _Spooled:
    """Detectron2's catalog gets a list. Training reads the dicts one by one."""

    def __init__(self, dicts: Iterable[dict[str, Any]]) -> None:
        self.dicts: Sequence[dict[str, Any]] = spooled(dicts)

    def __call__(self) -> list[dict[str, Any]]:
        if not isinstance(self.dicts, list):
            self.dicts = list(map(with_own_file, self.dicts))  # Training should see what the caller changes in them.
        return self.dicts


def _register(name: str, dicts: Iterable[dict[str, Any]], **metadata: Any) -> None:
    """A name that is registered again means the new photos, as when a notebook's cell runs twice."""
    for catalog in (DatasetCatalog, MetadataCatalog):
        if name in catalog:
            catalog.remove(name)
    DatasetCatalog.register(name, _Spooled(dicts))
    MetadataCatalog.get(name).set(**metadata)

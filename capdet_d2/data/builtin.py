"""Detectron2's COCO and VOC splits as captioned datasets, such as `coco_2017_train_captions`.

Importing this registers them, and reads no file. They lie where Detectron2 looks: in `$DETECTRON2_DATASETS`.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from capdet_d2.data.datasets import class_synonyms, dataset_dicts, register_caption_dataset
from capdet_d2.errors import CapdetError

SUFFIX = "_captions"
Dicts = list[dict[str, Any]]


def _coco_captions(boxed: str) -> Dicts:
    metadata = MetadataCatalog.get(boxed)
    instances = Path(metadata.json_file)
    captions = instances.with_name(instances.name.replace("instances", "captions"))
    if not captions.is_file():
        raise CapdetError(f"{captions} does not exist. Set DETECTRON2_DATASETS to the folder that holds coco.")
    # This replaces the lazy entry, so the files are read once.
    register_caption_dataset(boxed + SUFFIX, metadata.image_root, captions, metadata.thing_classes)
    return DatasetCatalog.get(boxed + SUFFIX)


def _voc_captions(boxed: str) -> Dicts:
    """A photo's labels, joined, are its caption (Ye et al., appendix C). Difficult objects give no label."""
    classes, dicts = MetadataCatalog.get(boxed).thing_classes, dataset_dicts(boxed)
    for entry in dicts:
        labels = sorted({classes[box["category_id"]] for box in entry.pop("annotations") if not box["iscrowd"]})
        entry["captions"] = (", ".join(labels),)
    return [entry for entry in dicts if any(entry["captions"])]


def _register_beside(pattern: str, load: Callable[[str], Dicts]) -> None:
    for boxed in filter(re.compile(pattern).fullmatch, DatasetCatalog.list()):
        classes = MetadataCatalog.get(boxed).thing_classes
        DatasetCatalog.register(boxed + SUFFIX, partial(load, boxed))
        MetadataCatalog.get(boxed + SUFFIX).set(thing_classes=classes, classes=class_synonyms(classes))


_register_beside(r"coco_\d+_(train|val)", _coco_captions)
_register_beside(r"voc_\d+_(train|val|trainval)", _voc_captions)

"""Which reader a file or folder of boxes needs."""

from pathlib import Path, PurePosixPath

from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.readers.box_records import Drawings
from capdet_d2.readers.coco_boxes import read_coco_boxes, read_coco_splits
from capdet_d2.readers.folders import list_files
from capdet_d2.readers.label_studio import read_label_studio
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.splits import split_named
from capdet_d2.readers.text_files import read_json
from capdet_d2.readers.voc_boxes import read_voc_boxes
from capdet_d2.readers.yolo_boxes import label_files, read_yolo_boxes
from capdet_d2.storage.ownership import Manifest

COCO_FILE, CVAT_FILE = "annotations.json", "annotations/instances_default.json"  # Our COCO export has both.


def read_format(source: Path, images: PhotoIndex, encoding: str | None) -> Drawings:
    suffix = "" if source.is_dir() else source.suffix.lower()
    if suffix == ".zip":
        raise CapdetError(f"{source} is a ZIP archive. Unpack it, and give the folder.")
    if not source.is_dir() and suffix not in (".xml", ".yaml", ".yml"):
        return _read_json(source, encoding)
    if suffix == ".xml":
        return read_voc_boxes(source.parent, [], [source.name], images, encoding)
    files = list_files(source.parent if suffix else source, with_own=True)
    xml, labels = [name for name in files if name.lower().endswith(".xml")], label_files(files)
    if not suffix and len(xml) > len(labels):
        return read_voc_boxes(source, files, xml, images, encoding)
    coco = [name for name in files if name.lower().endswith(".json")]
    if suffix or labels or not coco:
        return read_yolo_boxes(source, files, encoding)
    return _read_json_folder(source, coco, encoding)


def _read_json(path: Path, encoding: str | None) -> Drawings:
    data = read_json(path, encoding)
    return read_label_studio(data, path) if isinstance(data, list) else read_coco_boxes(data, path)


def _read_json_folder(folder: Path, names: list[str], encoding: str | None) -> Drawings:
    if set(names) == {COCO_FILE, CVAT_FILE}:
        manifest = Manifest(folder)
        names = [name for name in names if not manifest.is_intact(folder / name)] or [COCO_FILE]
    if len(names) == 1:
        return _read_json(folder / names[0], encoding)
    subsets = [PurePosixPath(name).stem.partition("instances_")[2] for name in names]
    if not all(subset == "default" or split_named(subset) for subset in subsets):
        raise CapdetError(f"{folder} has several JSON files: {examples(names, 10)}. Name the one with the boxes.")
    return read_coco_splits(folder, dict(zip(names, subsets, strict=True)), encoding)

"""Recognises the outputs of release 0.1, which kept no manifest, by their markers and by how their files begin."""

import csv
import json
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

_LOG = rb"\Z|[\d-]+ [\d:,]+ (capdet_d2|detectron2|fvcore)"
_COCO = rb'\{"info": \{\}, "licenses": \[\], "images": \[\{"id": 1, "file_name": '
_RESULTS = rb'\[(\]|\{"image_id": )'
_RUN_FILES = {
    "run.json": rb'\{\s*"format": \d+,\s*"key": "',
    "config.yaml": rb"(?s).*CAPDET:",
    "model.safetensors": rb'(?s).{8}\{"',
    "maps.safetensors": rb'(?s).{8}\{"',
    "pseudo_boxes.json": _COCO,
    "report.html": rb"(?s)<!.*capdet",
    "report_pictures.json": rb'\{"key": \[\d+, "',
    "evaluation.json": rb'\{"format": \d+, "model": "',
    "log.txt": _LOG,
    "metrics.json": rb'\Z|\{".*"iteration": ',
    "events.out.tfevents.*": rb"(?s)\Z|.*brain\.Event",
    "last_checkpoint": rb"model_(\d+|final)\.pth\Z",
    "model_final.pth": rb"\Z|PK",
    f"model_{'[0-9]' * 7}.pth": rb"\Z|PK",
    "inference/coco_results.json": _RESULTS,
    "inference/*/coco_instances_results.json": _RESULTS,
    "inference/*/instances_predictions.pth": rb"PK",
}


def outputs(folder: Path) -> dict[Path, bool]:
    """The files that are provably ours, each with whether it is of a kind that users edit."""
    return _run(folder) | _predictions(folder) | _dataset(folder) | _scenes(folder)


def single_file(path: Path) -> bool | None:
    """Whether an exported model, a prior or exported boxes are of a kind that users edit. None for any other file."""
    if _begins(path, rb"(?s)\x08.\x12\x09capdet-d2") or _begins(path, rb'(?s).{8}\{"checksum":.*"prior":\{'):
        return False
    return True if _begins(path, _COCO) else None


def drawn_pictures(folder: Path) -> set[Path]:
    """All in the folders that `predict` marked. Its tables name only the latest prediction's pictures."""
    return {path for marked in _marked(folder, "predict", "pictures", "maps") for path in marked.rglob("*")}


def _run(folder: Path) -> dict[Path, bool]:
    if _begins(folder / "run.json", _RUN_FILES["run.json"]):
        files = [path for name, start in _RUN_FILES.items() for path in folder.glob(name) if _begins(path, start)]
        return {path: path.name in ("config.yaml", "pseudo_boxes.json") for path in files}
    has_failed_early = (folder / ".lock").is_file() and _begins(folder / "log.txt", _LOG)
    return {folder / "log.txt": False} if has_failed_early else {}


def _predictions(folder: Path) -> dict[Path, bool]:
    counts, predictions = folder / "counts.csv", folder / "predictions.json"
    if not _begins(counts, rb'\xef\xbb\xbf"file_name",("frame",)?"total",'):
        return {}
    files = [counts, predictions] if _begins(predictions, rb'\[\r?\n(\]|\{"file_name": )') else [counts]
    with counts.open(encoding="utf-8-sig", errors="replace", newline="") as table:
        names = [PurePosixPath(row[0].removeprefix("'")) for row in csv.reader(table) if row]
    stems = {(name.parent / name.stem).as_posix() for name in names} | {"overview"}
    for marked in _marked(folder, "predict", "pictures", "maps"):
        for path in (*marked.rglob("*.jpg"), *marked.rglob("*.mp4")):
            stem = path.relative_to(marked).with_suffix("").as_posix()
            if stem in stems or re.sub(r"_\d+$", "", stem) in stems:  # Equal names were numbered.
                files.append(path)
    return dict.fromkeys(files, False)


def _dataset(folder: Path) -> dict[Path, bool]:
    if not _marked(folder, "export", "images"):
        return {}
    texts, stems = [], set()
    if _marked(folder, "export", "labels"):
        labels = list(folder.glob("labels/*.txt"))
        texts += [*labels, folder / "classes.txt", folder / "data.yaml"]
        stems |= {path.stem for path in labels}
    with suppress(OSError, ValueError, LookupError, TypeError):
        images = json.loads((folder / "annotations.json").read_bytes())["images"]
        stems |= {Path(image["file_name"]).stem for image in images}
        texts.append(folder / "annotations.json")
    return dict.fromkeys(texts, True) | {path: False for path in folder.glob("images/*") if path.stem in stems}


def _scenes(folder: Path) -> dict[Path, bool]:
    if not (folder / ".capdet-demo").is_file():
        return {}
    names = (f"images/{'[0-9]' * 5}.jpg", "captions.json", "instances.json", "classes.txt")
    return {path: False for part in ("train", "new") for name in names for path in folder.glob(f"{part}/{name}")}


def _marked(folder: Path, command: str, *names: str) -> list[Path]:
    return [folder / name for name in names if (folder / name / f".capdet-{command}").is_file()]


def _begins(path: Path, pattern: bytes) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return re.match(pattern, file.read(1 << 16)) is not None
    return False

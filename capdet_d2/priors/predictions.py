"""Rescoring a file of detections: our predictions.json, or COCO results."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from capdet_d2.errors import CapdetError
from capdet_d2.messages import counted, examples
from capdet_d2.priors.estimator import apply_weights
from capdet_d2.priors.prior import Prior, Query
from capdet_d2.priors.settings import DEFAULT_RULE, Rule
from capdet_d2.progress import say
from capdet_d2.readers import Photo, read_json
from capdet_d2.readers.coco import coco_id, coco_images, coco_list
from capdet_d2.readers.folders import list_files
from capdet_d2.readers.names import PhotoIndex

Entry = dict[str, Any]
_FORMATS = 'Give a list of {"file_name", "label", "score"}, or of {"image_id", "category_id", "score"}.'


@dataclass(frozen=True)
class Predictions:
    """The entries as they are in the file, with each one's names for its photo and class."""

    entries: list[Entry]
    photos: list[str]
    labels: list[str]

    @classmethod
    def read(cls, path: Path, instances: Path | None = None) -> "Predictions":
        """`instances` is a COCO file whose images and categories say what the ids of COCO results mean."""
        entries = read_json(path)
        if not isinstance(entries, list):
            raise CapdetError(f"{path} is not a list of detections. {_FORMATS}")
        for number, entry in enumerate(entries, 1):
            _check(entry, f"{path}, detection {number}")
        files: dict[int | str, str] = {}
        names: dict[int | str, str] = {}
        if not all("file_name" in entry and "label" in entry for entry in entries):
            if instances is None:
                raise CapdetError(
                    f"{path} gives photos or classes by their ids. "
                    "Add --instances with the COCO file that lists them; it needs no boxes."
                )
            coco = read_json(instances)
            files = coco_images(coco, instances)
            names = {coco_id(own.get("id")): str(own.get("name")) for own in coco_list(coco, "categories", instances)}
        photos = _named(entries, "file_name", "image_id", files, instances)
        return cls(entries, photos, _named(entries, "label", "category_id", names, instances))

    def rescored(
        self, prior: Prior, images: Path, captioned: Sequence[Photo] = (), rule: Rule = DEFAULT_RULE
    ) -> list[Entry]:
        """The entries that stay, in their order, with only the score changed."""
        labels, labelled = np.unique(np.array(self.labels, object), return_inverse=True)
        columns = prior.columns(labels.tolist())
        names, shown = np.unique(np.array(self.photos, object), return_inverse=True)
        weights = prior.weights(_queries(names.tolist(), images, captioned), rule)[shown, columns[labelled]]
        kept, scores = apply_weights(np.array([entry["score"] for entry in self.entries], float), weights)
        return [self.entries[index] | {"score": score} for index, score in zip(kept, scores.tolist(), strict=True)]


def _check(entry: Any, where: str) -> None:
    for keys in (("file_name", "image_id"), ("label", "category_id"), ("score",)):
        if not isinstance(entry, dict) or not any(key in entry for key in keys):
            raise CapdetError(f"{where} has no {' or '.join(keys)}. {_FORMATS}")
    for key in ("file_name", "label"):
        if not isinstance(entry.get(key, ""), str):
            raise CapdetError(f"{where}: the {key} must be text, not {examples([repr(entry[key])])}. {_FORMATS}")
    if type(entry["score"]) not in (int, float) or not abs(entry["score"]) <= sys.float_info.max:
        raise CapdetError(f"{where}: the score must be a finite number, not {examples([repr(entry['score'])])}.")


def _named(entries: list[Entry], key: str, id_key: str, names: dict[int | str, str], source: Path | None) -> list[str]:
    ids = dict.fromkeys(coco_id(entry[id_key]) for entry in entries if key not in entry)
    if unknown := [str(own) for own in ids if own not in names]:
        raise CapdetError(
            f"{source} does not list {counted(len(unknown), id_key)} of the predictions: {examples(unknown, 10)}. "
            "Give the COCO file that the detector was run on."
        )
    return [str(entry[key]) if key in entry else names[coco_id(entry[id_key])] for entry in entries]


def _queries(names: list[str], images: Path, captioned: Sequence[Photo]) -> list[Query]:
    known = {photo.file_name: Query(photo.path, photo.captions, photo.tagged) for photo in captioned}
    # Captioned photos may lie in shards, where a listing does not show them.
    files = [*known, *(() if known and images.is_file() else list_files(images))]
    found, missing = PhotoIndex(images, files).match(names)
    if missing:
        raise CapdetError(
            f"{images} lacks {counted(len(missing), 'photo')} of the predictions, or has several by that name: "
            f"{examples((item.file_name for item in missing), 10)}. Give the folder that the detector was run on."
        )
    if known and (bare := [name for name in names if found[name] not in known]):
        say(f"No caption for {counted(len(bare), 'photo')}, where only the neighbours speak: {examples(bare)}")
    return [known.get(found[name]) or Query(images / found[name]) for name in names]

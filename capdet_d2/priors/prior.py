"""A fitted prior: its classes, its encoder and its estimator, and the file that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from capdet_d2 import text
from capdet_d2.config_files import load_config
from capdet_d2.encoders.store import FeatureStore, PhotoSource, photos_that_fit
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.priors.calibration import mention_levels
from capdet_d2.priors.estimator import Estimator, Evidence
from capdet_d2.priors.settings import DEFAULT_RULE, Rule
from capdet_d2.progress import say
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.records import DamagedRecord, from_tensor, read_record, to_tensor, write_record

FORMAT = 1
UNMATCHED = -1


@dataclass(frozen=True)
class Query:
    """A photo to judge. Without `captions`, only its neighbours speak."""

    source: PhotoSource
    captions: Sequence[str] | None = None
    tagged: bool = False


@dataclass(frozen=True)
class Prior:
    classes: dict[str, tuple[str, ...]]  # Name -> synonyms.
    cfg: CfgNode  # Only the encoder's settings and the way of reading captions matter.
    estimator: Estimator

    def save(self, path: str | Path) -> None:
        settings = {f"CAPDET.ENCODER.{key}": value for key, value in self.cfg.CAPDET.ENCODER.items()}
        settings["CAPDET.WORDS.EXACT_MATCH"] = self.cfg.CAPDET.WORDS.EXACT_MATCH
        header = {"format": FORMAT, "classes": self.classes, "settings": settings}
        write_record(Path(path), self.estimator.to_record() | {"prior": to_tensor(header)})

    @classmethod
    def load(cls, path: str | Path, overrides: Sequence[Any] = ()) -> "Prior":
        """Runs no code from the file. `overrides` are KEY VALUE pairs, such as `["MODEL.DEVICE", "cpu"]`."""
        advice = "Give the --output of `capdet prior fit`."
        if not Path(path).is_file():
            raise CapdetError(f"There is no prior at {path}. {advice}")
        try:
            record = read_record(Path(path))
            header = from_tensor(record["prior"])
            if header["format"] > FORMAT:
                raise CapdetError(
                    f"{path} has format version {header['format']}, and this release reads up to {FORMAT}. "
                    "Upgrade capdet-d2."
                )
            classes = {name: tuple(synonyms) for name, synonyms in header["classes"].items()}
            settings = [part for pair in header["settings"].items() for part in pair]
            estimator = Estimator.from_record(record)
        except (DamagedRecord, KeyError, TypeError, ValueError, AttributeError):
            raise CapdetError(f"{path} is not a prior, or is damaged. {advice}") from None
        return cls(classes, load_config("default", [*settings, *overrides]), estimator)

    def columns(self, names: Sequence[str]) -> np.ndarray:
        """The prior's class for each of a detector's `names`. Those without one are `UNMATCHED`, and are reported."""
        known = list(self.classes)
        columns = match_classes(names, self.classes)
        unmatched = [name for name, column in zip(names, columns, strict=True) if column == UNMATCHED]
        advice = "To match one, fit with a line such as 'their name: your name' in the classes file."
        if unmatched and len(unmatched) == len(names):
            raise CapdetError(
                f"None of the detector's classes ({examples(names, 10)}) is among the prior's ({examples(known, 10)})."
                f" {advice}"
            )
        if unmatched:
            listed = examples(unmatched, len(unmatched))
            say(f"The prior has no class for these, so their detections stay as they are: {listed}. {advice}")
        return columns

    def evidence(self, photos: Sequence[Query], *, keep_features: bool = True) -> Evidence:
        """Features come from the store where it has them. With `keep_features`, new ones are added to it."""
        encoder, sources = build_encoder(self.cfg), [photo.source for photo in photos]
        digests = [file_digest(source) if isinstance(source, Path) else "" for source in sources]
        keep_features = keep_features and all(digests)
        capacity = photos_that_fit(encoder, self.cfg.CAPDET.ENCODER.STORE_GB) if keep_features else 0
        store = FeatureStore("features", encoder, sources, digests, capacity=capacity)
        if keep_features and (unreadable := store.fill()):
            names = examples((str(sources[index]) for index in unreadable), 10)
            raise CapdetError(f"These photos are damaged or cut short: {names}. Restore them.")
        features = summaries(store)
        if features.shape[1] != len(self.estimator.space.mean):
            raise CapdetError(f"{encoder.source.name} is not the encoder that the prior was fitted with. Fit it again.")
        levels = np.zeros((len(photos), len(self.classes)), np.uint8)
        captioned = np.array([photo.captions is not None for photo in photos])
        if captioned.any():
            captions, tagged = [photo.captions or () for photo in photos], [photo.tagged for photo in photos]
            found = text.find_mentions(captions, self.classes, tagged, self.cfg.CAPDET.WORDS.EXACT_MATCH)
            levels = mention_levels(found.strength)
        return Evidence(features, photo_keys(digests), levels, captioned)

    def weights(self, photos: Sequence[Query], rule: Rule = DEFAULT_RULE, *, keep_features: bool = True) -> np.ndarray:
        """[photos, classes + 1]. The last column, all ones, serves `UNMATCHED`."""
        if rule.name == "mentioned" and (bare := [photo.source for photo in photos if photo.captions is None]):
            names = examples((str(source) if isinstance(source, Path) else "a photo in memory" for source in bare), 10)
            raise CapdetError(f"The rule 'mentioned' needs each photo's caption, and these have none: {names}")
        if rule.name == "filter":
            photos = [replace(photo, captions=None) for photo in photos]
        if not photos:
            return np.ones((0, len(self.classes) + 1))
        weights = self.estimator.weights(self.evidence(photos, keep_features=keep_features), rule)
        return np.column_stack([weights, np.ones(len(photos))])


def match_classes(names: Sequence[str], classes: dict[str, tuple[str, ...]]) -> np.ndarray:
    """The index in `classes` for each name, by the classes' names or synonyms, or else `UNMATCHED`."""
    columns = {word: column for column, synonyms in enumerate(classes.values()) for word in synonyms}
    columns |= {name: column for column, name in enumerate(classes)}
    found = {name: columns[name] for name in names if name in columns}
    # Names are paired one to one, so a second spelling of a class needs another round.
    while pairs := text.match_names([name for name in names if name not in found], list(columns)):
        found |= {name: columns[word] for name, word in pairs.items()}
    return np.array([found.get(name, UNMATCHED) for name in names], int)


def summaries(store: FeatureStore) -> np.ndarray:
    """float32 [photos, D]."""
    return np.stack([store.summary(index).numpy().copy() for index in range(len(store))])


def photo_keys(digests: Sequence[str]) -> np.ndarray:
    return np.array([int(content[:15] or "0", 16) for content in digests], np.int64)

"""The stages that segment the training photos, and learn from all of them which segments are the objects."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capdet_d2.boxes.selection import Candidates, View, masks_over
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import settings_key
from capdet_d2.encoders.store import FeatureStore, batch_size
from capdet_d2.labels import PRESENT
from capdet_d2.maps.examples import cover
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.segments.candidates import Mapped, Segmented
from capdet_d2.segments.judge import Judge
from capdet_d2.segments.segmenter import Segmenter, build_segmenter
from capdet_d2.storage.files import digest
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import PhotoStage, Stage, Timings
from capdet_d2.workers import Spread, spread_for

MOST_OUTLINED = 300  # Photos whose real boxes get masks. They are enough to teach the head's.


def _embeddings(
    cfg: CfgNode, store: FeatureStore, indices: Sequence[int], timings: Timings
) -> tuple[Segmenter, PhotoStage]:
    """The segmenter's view of the photos at `indices`. It depends on no word, so other classes find it in the cache."""
    segmenter = build_segmenter(cfg.CAPDET.BOXES.SEGMENTER, store.encoder.dtype, store.encoder.device)
    embeddings = PhotoStage(
        Stage("outlines", 1, segmenter.identity, timings=timings),
        [store.entries.photo_keys[index] for index in indices],
        lambda number: segmenter.pixels(store.photo(indices[number])),
        segmenter.embed,
        **_in_batches(segmenter),
        capacity=int(cfg.CAPDET.ENCODER.STORE_GB * 1e9 / segmenter.embedding_bytes),
    )
    embeddings.fill()
    return segmenter, embeddings


def _in_batches(segmenter: Segmenter) -> dict[str, Any]:
    return {"batch_size": batch_size(segmenter.device), "device": segmenter.device, "start": lambda: segmenter.model}


class SegmentTeacher:
    """Candidates for the photos at `indices`. `look(index)` gives a photo's labels, and its view with their maps.

    It may run in a worker process, while the `viewer` serves the store's device.
    `mentioned` [photos, classes] flags the captions' labels, and `key` covers all that `look` depends on.
    """

    def __init__(
        self,
        cfg: CfgNode,
        store: FeatureStore,
        viewer: Viewer,
        indices: Sequence[int],
        look: Callable[[int], tuple[np.ndarray, View | None]],
        mentioned: np.ndarray,
        key: object,
        timings: Timings,
    ) -> None:
        settings = cfg.CAPDET.BOXES
        self.numbers = {index: number for number, index in enumerate(indices)}
        segmenter, embeddings = _embeddings(cfg, store, indices, timings)

        def load(number: int) -> tuple[int, np.ndarray, Mapped | None]:
            labels, view = look(indices[number])
            return number, labels, Mapped.of(view, settings) if view else None

        def segment(batch: list[tuple[int, np.ndarray, Mapped | None]]) -> list[Record]:
            records = {number: {"labels": torch.from_numpy(labels)} for number, labels, _ in batch}
            if mapped := {number: own for number, _, own in batch if own}:
                parts = (viewer.parts(store.grid(indices[number])) for number in mapped)
                inputs = list(mapped.values()), parts, [embeddings[number] for number in mapped]
                for number, own in zip(
                    mapped, Segmented.of(*inputs, segmenter, settings.SEGMENTER.PROMPTS), strict=True
                ):
                    records[number] |= own.to_record()
            return list(records.values())

        outlining = settings.CUT_BELOW, settings_key(settings.OUTLINES), settings.SEGMENTER.PROMPTS
        stage = Stage("segments", 1, embeddings.stage.key, key, outlining, timings=timings)
        keys = [digest(index, store.entries.photo_keys[index]) for index in indices]
        self.found = PhotoStage(stage, keys, load, segment, is_heavy=True, **_in_batches(segmenter))
        self.found.fill()

        most = cfg.CAPDET.MAPS.MAX_PHOTOS
        chosen = cover([np.flatnonzero(column) for column in mentioned[indices].T], np.arange(len(indices)), most)
        learned = Stage("segment ranking", 1, stage.key, keys, most, timings=timings)
        record = learned.once(lambda: self._learn(chosen.tolist(), spread_for(segmenter.device)))
        self.key, self.judge = learned.key, Judge(**record) if record else None

    def _learn(self, numbers: list[int], spread: Spread) -> Record:
        examples = []
        for number in numbers:
            record = self.found[number]
            if (record["labels"] == PRESENT).any() and (described := Segmented.from_record(record).described):
                examples.append((described, number, record["labels"]))
        if not examples:
            return {}
        photos, kept, labels = zip(*examples, strict=True)
        return Judge.fit(photos, kept, torch.stack(labels), spread)._asdict()

    def advice(self, index: int) -> tuple[np.ndarray, Callable[[Tensor], Candidates]]:
        """The photo's labels as they were settled, and a function that gives the candidates for its classes."""
        number = self.numbers[index]
        record = self.found[number]

        def candidates(classes: Tensor) -> Candidates:
            own = Segmented.from_record(record)
            return own.candidates(self.judge and own.described and self.judge.scores(own.described, number, classes))

        return record["labels"].numpy(), candidates


def outline_real_boxes(
    cfg: CfgNode, photos: TrainingPhotos, store: FeatureStore, timings: Timings
) -> dict[int, Tensor]:
    """For some photos whose real boxes have no segmentation, by index: a mask over each box."""
    entries = photos.entries
    bare = [index for index, entry in enumerate(entries) if any(not b.get("segmentation") for b in entry.boxes or ())]
    indices = sorted(bare, key=lambda index: entries[index].digest)[:MOST_OUTLINED]
    if not indices:
        return {}
    segmenter, embeddings = _embeddings(cfg, store, indices, timings)

    def outline(batch: list[tuple[Record, Tensor]]) -> list[Record]:
        stored, boxes = zip(*batch, strict=True)
        logits, quality = segmenter.outline(segmenter.unpacked(stored), pad_sequence(list(boxes), batch_first=True))
        best = (logits > 0).take_along_dim(quality.argmax(2)[..., None, None, None], dim=2)[:, :, 0].cpu()
        return [
            {"masks": masks_over(own[: len(shares)].float(), shares)} for own, shares in zip(best, boxes, strict=True)
        ]

    def load(number: int) -> tuple[Record, Tensor]:
        return embeddings[number], entries[indices[number]].box_shares()

    keys = [digest(entries[index].digest, entries[index].box_shares().tolist()) for index in indices]
    stage = Stage("masks", 1, embeddings.stage.key, timings=timings)
    masks = PhotoStage(stage, keys, load, outline, **_in_batches(segmenter))
    return dict(zip(indices, masks.collect(lambda _, record: record["masks"]), strict=True))

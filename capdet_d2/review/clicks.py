"""Boxes the object under a click, with the segmenter."""

from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import huggingface_hub
import torch
from detectron2.config import CfgNode

from capdet_d2.boxes.geometry import area
from capdet_d2.config_files import default_config
from capdet_d2.encoders.hub import choose_dtype
from capdet_d2.encoders.store import DECODE_AT_LEAST
from capdet_d2.errors import CapdetError
from capdet_d2.review.photos import Photo
from capdet_d2.segments.candidates import with_room
from capdet_d2.segments.distinct import LEAST_QUALITY, Segments
from capdet_d2.segments.segmenter import Embedded, Outlines, Segmenter, build_segmenter
from capdet_d2.storage.records import Record

KEPT_PHOTOS = 16
NEARLY_AS_SURE = 0.15  # Of the expected IoU. The surest outline is often a part, so the largest such one comes first.
BACKGROUND_FROM = 0.6  # Of the photo's area.


class Sizes(NamedTuple):
    """What a click may mean, such as a part, an object and a group."""

    bboxes: list[list[float]]  # x, y, width, height in the photo's pixels, the smallest first.
    best: int


def segmenter_on_disk(cfg: CfgNode) -> Segmenter:
    """The run's segmenter, or else the default one. Reviewing downloads nothing."""
    default, device = default_config().CAPDET.BOXES.SEGMENTER, torch.device(cfg.MODEL.DEVICE)
    for settings in (cfg.CAPDET.BOXES.SEGMENTER, default):
        if Path(settings.NAME).is_dir() or _is_downloaded(settings):
            return build_segmenter(settings, choose_dtype(cfg.CAPDET.PRECISION, device), device)
    raise CapdetError(f"A click boxes an object once the segmenter is downloaded: hf download {default.NAME}")


def _is_downloaded(settings: CfgNode) -> bool:
    weights = huggingface_hub.try_to_load_from_cache(
        settings.NAME, "model.safetensors", revision=settings.REVISION or None
    )
    return isinstance(weights, str)


class Clicks:
    """Embedding a photo takes far longer than a click's answer, so it is done ahead."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter, self._worker, self._lock = segmenter, ThreadPoolExecutor(1), Lock()
        self._embeddings: dict[str, Future[Record]] = {}

    def prepare(self, photo: Photo, *, is_urgent: bool = True) -> Future[Record]:
        """An urgent photo displaces those that still wait."""
        with self._lock:
            own = self._embeddings.pop(photo.digest, None)
            if is_urgent and not (own and own.done()):
                self._embeddings = {digest: other for digest, other in self._embeddings.items() if not other.cancel()}
            if own is None or (own.done() and own.exception()):
                own = self._worker.submit(self._embed, photo)
            self._embeddings = dict([*self._embeddings.items(), (photo.digest, own)][-KEPT_PHOTOS:])
        return own

    def sizes_at(self, photo: Photo, x: float, y: float) -> Sizes:
        """`x` and `y` are shares of the photo."""
        logits, quality = self._segmenter.outline(self._embedded(photo), torch.tensor([[[x, y]]]))
        # The user says that something is there, so no outline is too doubtful to offer.
        segments = Segments.of(Outlines(logits[0].cpu(), quality[0].cpu() + LEAST_QUALITY))
        if not len(segments.masks):
            return Sizes([], 0)
        corners = with_room(segments.boxes())
        areas, by_area = area(corners).sort()
        is_likely = (segments.quality[by_area] >= segments.quality.max() - NEARLY_AS_SURE) & (areas < BACKGROUND_FROM)
        boxes = corners[by_area].double() * torch.tensor(photo.size * 2)
        boxes[:, 2:] -= boxes[:, :2]
        return Sizes(boxes.round(decimals=1).tolist(), int((areas * is_likely).argmax()))

    def _embedded(self, photo: Photo) -> Embedded:
        while True:
            with suppress(CancelledError):  # By another tab's photo.
                return self._segmenter.unpacked([self.prepare(photo).result()])

    def _embed(self, photo: Photo) -> Record:
        return self._segmenter.embed([self._segmenter.pixels(photo.load(2 * DECODE_AT_LEAST))])[0]

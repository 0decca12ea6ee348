"""What a run and an ONNX file share: from any source and thresholds to each photo's objects. It needs no torch."""

import html
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.inference.objects import Objects, Origin, PhotoLike
from capdet_d2.inference.tracking import FAINT_SHARE, Tracker
from capdet_d2.messages import Skipped, describe_skipped, examples
from capdet_d2.outputs.sources import Source, find_sources, is_one_photo
from capdet_d2.outputs.video import Video
from capdet_d2.progress import say
from capdet_d2.readers import UnreadablePhoto

if TYPE_CHECKING:
    from capdet_d2.boxes.selection import View
    from capdet_d2.inference.result import Result

Threshold = float | Mapping[str, float] | None
Sources = PhotoLike | int | Iterable[PhotoLike | int]
_Entry = PhotoLike | Source  # A photo that was named, or a file that was found, or a video.


class Finding(NamedTuple):
    """`photo` is upright and may be smaller than `objects.size`.

    `view` has the maps that were asked for, which suppose that their word is there. `presence` is how likely that is.
    """

    photo: Image.Image
    objects: Objects
    view: "View | None" = None
    presence: Sequence[float] = ()

    @property
    def instances(self) -> "Result":
        from capdet_d2.inference.result import Result

        return Result.of(self.objects)

    def from_origin(self, origin: Origin) -> "Finding":
        return self._replace(objects=replace(self.objects, origin=origin))


class Predictor[Found](ABC):
    classes: list[str]
    thresholds: dict[str, float]
    _word_threshold = 0.5  # For words that are not classes.

    @abstractmethod
    def examine(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        classes: Sequence[str] | None = None,
        threshold: Threshold = None,
        tiles: int = 1,
        maps: Sequence[str] = (),
        masks: bool | None = None,
    ) -> Iterator[Finding | UnreadablePhoto]:
        """One for each photo, with what pictures need. One that cannot be read yields its error, and the rest go on."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """It differs between detectors that may find different things."""

    @abstractmethod
    def _result(self, objects: Objects) -> Found: ...

    def predict(
        self,
        photos: Sources,
        classes: Sequence[str] | None = None,
        threshold: Threshold = None,
        tiles: int = 1,
        masks: bool | None = None,
        *,
        track: bool = False,
        frame_step: int = 1,
    ) -> list[Found]:
        """Finds objects, and gives one result for each photo or frame.

        Args:
            photos: A photo's or a video's file, a folder, a pattern such as `"photos/**/*.jpg"`, a PIL image, an RGB
                array, or any iterable of these. A damaged photo in a folder or pattern is skipped and named.
            classes: The words to find. By default the detector's classes.
            threshold: The lowest score to keep, or a dict of them by class. 0 keeps every box. A class without one
                has its own, from `thresholds`.
            tiles: Above 1, also look at that many overlapping tiles along the photo, to find small objects.
            masks: Also give each object's mask. A Mask R-CNN does so unasked.
            track: Follow objects through a video, and give their `track_ids`.
            frame_step: Read only every Nth frame of a video.

        Example:
            for found in detector.predict("new", threshold={"fish": 0.6}, masks=True):
                print(found.path, found.rows())
        """
        findings = self._search(photos, classes, threshold, tiles, masks, track, frame_step, is_kept=True)
        return [self._result(finding.objects) for finding in findings]

    def stream(
        self,
        photos: Sources,
        classes: Sequence[str] | None = None,
        threshold: Threshold = None,
        tiles: int = 1,
        masks: bool | None = None,
        *,
        track: bool = False,
        frame_step: int = 1,
    ) -> Iterator[Found]:
        """As `predict`, one result at a time, so that memory stays flat.

        Args:
            photos: Also a camera's number, or a stream's address such as `"rtsp://camera.local/live"`. Of these, the
                newest frame is always the next. An iterator's photo is answered before its next one is asked for.

        Example:
            for found in detector.stream("clip.mp4", track=True):
                print(found.frame, found.track_ids)
        """
        findings = self._search(photos, classes, threshold, tiles, masks, track, frame_step, is_kept=False)
        return (self._result(finding.objects) for finding in findings)

    def watch(
        self,
        video: Video,
        classes: Sequence[str] | None,
        threshold: Threshold,
        tiles: int,
        masks: bool | None,
        tracker: Tracker | None = None,
    ) -> Iterator[Finding]:
        """As `examine`, for a video's frames. With a `tracker`, only the objects that it follows are kept."""
        names = self._names(classes)
        floors = self._floors(names, threshold)
        if tracker:
            threshold = dict(zip(names, (FAINT_SHARE * floors).tolist(), strict=True))
        examine = partial(self.examine, classes=names, threshold=threshold, tiles=tiles, masks=masks)
        numbers: deque[int] = deque()

        def frames() -> Iterator[np.ndarray]:
            for number, frame in video:
                numbers.append(number)
                yield frame

        # Reading ahead would leave a live result several frames late.
        for finding in chain.from_iterable(map(examine, frames())) if video.is_live else examine(frames()):
            if isinstance(finding, UnreadablePhoto):
                raise finding
            finding = finding.from_origin(Origin(video.path, numbers.popleft(), finding.photo))
            yield finding._replace(objects=tracker.follow(finding.objects, floors)) if tracker else finding

    def _search(
        self,
        photos: Sources,
        classes: Sequence[str] | None,
        threshold: Threshold,
        tiles: int,
        masks: bool | None,
        track: bool,
        frame_step: int,
        is_kept: bool,
    ) -> Iterator[Finding]:
        """Wrong arguments are refused at once. Findings that are `is_kept` let go of a video's frames."""
        examine = partial(self.examine, classes=classes, threshold=threshold, tiles=tiles, masks=masks)
        examine([])
        if not isinstance(frame_step, Integral) or frame_step < 1:
            raise CapdetError(f"frame_step must be a whole number from 1, not {frame_step!r}.")

        def frames(source: Source) -> Iterator[Finding]:
            if is_kept and source.path is None:
                raise CapdetError(f"{source.name} may never end, so take its results one by one with `stream`.")
            with Video(source.location, frame_step) as video:
                tracker = Tracker(video.rate) if track else None
                for finding in self.watch(video, classes, threshold, tiles, masks, tracker):
                    yield finding.from_origin(Origin(video.path, finding.objects.frame)) if is_kept else finding
            if video.fault:
                raise CapdetError(f"{source.name} {video.fault}.")

        def findings() -> Iterator[Finding]:
            for entries in batches:
                for is_video, group in groupby(entries, lambda entry: isinstance(entry, Source) and entry.is_video):
                    own: list[Any] = list(group)
                    if track and not is_video:
                        raise CapdetError("Tracking needs a video, a camera or a stream, and these are photos.")
                    yield from chain.from_iterable(map(frames, own)) if is_video else _photos(examine, own)

        batches = _batches(photos)
        return findings()

    def _names(self, classes: Sequence[str] | None) -> list[str]:
        if classes is None:
            return self.classes
        names = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
        if not all(isinstance(name, str) for name in names):
            raise CapdetError(f"Give classes as a list of names, such as {self.classes[:2]!r}, not {classes!r}.")
        return names

    def _floors(self, names: Sequence[str], threshold: Threshold) -> np.ndarray:
        """The lowest score to keep, for each of `names`."""
        if threshold is None:
            threshold = {}
        if not isinstance(threshold, Mapping):
            return np.full(len(names), check_threshold(threshold), np.float32)
        if unknown := [str(name) for name in threshold if name not in names and name not in self.thresholds]:
            raise CapdetError(
                f"There is a threshold for {examples(unknown)}, but the classes are: {examples(names, 20)}."
            )
        own = (self.thresholds.get(name, self._word_threshold) for name in self._known_as(names))
        floors = [check_threshold(threshold.get(name, usual)) for name, usual in zip(names, own, strict=True)]
        return np.array(floors, np.float32)

    def _known_as(self, names: Sequence[str]) -> Sequence[str]:
        """The model's own spelling of each name."""
        return names

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {examples(self.classes, 10)}>"

    def _repr_html_(self) -> str:
        rows = [f"<tr><td>{html.escape(name)}</td><td>{own:.2f}</td></tr>" for name, own in self.thresholds.items()]
        head = f"<caption>{type(self).__name__}</caption><tr><th>class</th><th>threshold</th></tr>"
        return f"<table>{head}{''.join(rows)}</table>"


def check_threshold(value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise CapdetError(f"The threshold must be from 0 to 1, as scores are, not {value!r}.")
    return float(value)


def _batches(photos: Sources) -> Iterable[list[_Entry]]:
    """All at once where that is possible, so that photos can be decoded ahead. An iterator may be waiting on us."""
    if isinstance(photos, PhotoLike | bytes) or not isinstance(photos, Iterable):
        return [_entries(photos)]
    if isinstance(photos, Collection):
        return [[entry for item in photos for entry in _entries(item)]]
    return map(_entries, photos)


def _entries(item: object) -> list[_Entry]:
    if isinstance(item, os.PathLike):
        item = Path(item)
    if isinstance(item, Image.Image | np.ndarray) or (isinstance(item, str | Path) and is_one_photo(item)):
        return [item]
    if isinstance(item, str | Path) or type(item) is int:
        return list(find_sources([item]))
    raise CapdetError(
        f"Cannot look for objects in a {type(item).__name__}. Give a file, a folder, a pattern, a PIL image or an RGB "
        "array, or a list of them."
    )


def _photos(
    examine: Callable[[list[Any]], Iterator[Finding | UnreadablePhoto]], entries: list[_Entry]
) -> Iterator[Finding]:
    photos = [entry.path if isinstance(entry, Source) else entry for entry in entries]
    skipped = []
    for entry, photo, finding in zip(entries, photos, examine(photos), strict=True):
        if isinstance(finding, Finding):
            yield finding.from_origin(Origin(Path(photo)) if isinstance(photo, str | Path) else Origin(pixels=photo))
        elif isinstance(entry, Source):
            skipped.append(Skipped(entry.name, finding.reason))
        else:
            raise finding
    if len(skipped) == len(entries):
        raise CapdetError("\n".join(["None of the files can be read.", *describe_skipped(skipped)]))
    for line in describe_skipped(skipped):
        say(line)

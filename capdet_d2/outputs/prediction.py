"""Runs a detector over photos and videos, and fills an output folder."""

import io
import os
import signal
import tempfile
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capdet_d2 import __version__
from capdet_d2.errors import CapdetError
from capdet_d2.export.datasets import DatasetKind, Layout, check_dataset, write_dataset
from capdet_d2.inference.objects import Objects, Origin, coco_bboxes
from capdet_d2.inference.predictor import Finding, Predictor, Threshold
from capdet_d2.inference.tracking import Track, Tracker
from capdet_d2.messages import counted, describe_skipped
from capdet_d2.opencv import opencv
from capdet_d2.outputs.crops import CROPS, named_crops
from capdet_d2.outputs.drawing import draw_word_maps
from capdet_d2.outputs.journal import Entry, Journal, stamp_of
from capdet_d2.outputs.labelling import DATASET, Labelling
from capdet_d2.outputs.places import discard, distinct_stems
from capdet_d2.outputs.sources import Source
from capdet_d2.outputs.tables import COUNTS, PREDICTIONS, TRACKS, Tables, open_tables, write_tracks
from capdet_d2.outputs.video import USUAL_RATE, Video, write_video
from capdet_d2.outputs.workers import Workers
from capdet_d2.prefetch import run_ahead
from capdet_d2.progress import progress_bar, say
from capdet_d2.readers import Skipped, UnreadablePhoto
from capdet_d2.storage.files import atomic_path, digest
from capdet_d2.storage.ownership import DRAFT, Manifest

PICTURES, MAPS = "pictures", "maps"
_PICTURE_QUALITY = {"quality": 88, "subsampling": 0}
_Named = tuple[Source, str]  # With the stem of its results' files.


@dataclass(frozen=True)
class Request:
    """What to find, as for `Detector.predict`, and what to write. Of a video, each `frame_step`-th frame is read."""

    classes: Sequence[str] | None = None
    threshold: Threshold = None
    tiles: int = 1
    pictures: bool = True
    maps: Sequence[str] = ()
    frame_step: int = 1
    masks: bool = False
    crops: bool = False
    track: bool = False
    dataset: DatasetKind | None = None

    @property
    def search(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("classes", "threshold", "tiles", "masks")}

    @property
    def layout(self) -> Layout | None:
        return self.dataset and Layout(self.dataset, masks=self.masks, has_split_folders=True)


@dataclass(frozen=True)
class Outcome:
    photos: int
    frames: int
    boxes: Counter[str]  # By label.
    tracks: Counter[str]
    skipped: list[Skipped]
    cut: list[str]  # A sentence for each video that ends before it should.


def write_predictions(
    detector: Predictor, sources: Sequence[Source], output: Path, request: Request, workers: Workers | None = None
) -> Outcome:
    """predictions.json and counts.csv in `output`, and whatever else the request asks for.

    Photos that an unfinished call has done are not done again. Any `workers` share the rest.
    """
    _check_request(detector, sources, request)
    named = list(zip(sources, distinct_stems([source.name for source in sources]), strict=True))
    manifest, names = Manifest(output), request.classes or detector.classes
    writer = _Writer(detector, request, manifest)
    _check_output(manifest, named, request, writer.earlier_crops)
    videos = [pair for pair in named if pair[0].is_video]
    stills = [pair for pair in named if not pair[0].is_video]
    journal = Journal(manifest, digest(__version__, detector.identity, request))
    if stills:
        writer.examine_photos(stills, journal, workers)
    with ExitStack() as held:
        with open_tables(manifest, names, has_frames=bool(videos)) as tables:
            labelling = None
            if request.dataset:
                labelling = Labelling(Path(held.enter_context(tempfile.TemporaryDirectory(prefix=DRAFT, dir=output))))
            entries = journal.entries(source.name for source, _ in stills) if stills else ()
            for (source, _), entry in zip(stills, entries, strict=True):
                writer.add_photo(source, entry, tables, labelling)
            photos = tables.rows
            for source, stem in videos:
                writer.add_video(source, stem, tables, labelling)
            if not tables.rows:
                discard(manifest, [journal.path])
                raise CapdetError("\n".join(["None of the files can be read.", *describe_skipped(writer.skipped)]))
        if request.track:
            write_tracks(manifest, writer.tracks)
        elif manifest.is_intact(output / TRACKS):  # It would contradict the new tables.
            discard(manifest, [output / TRACKS])
        discard(manifest, writer.earlier_crops)
        if labelling and request.layout:
            writer.skipped += write_dataset(labelling.photos, names, request.layout, output / DATASET).skipped
    discard(manifest, [journal.path])
    tracks = Counter(track.label for _, track in writer.tracks)
    return Outcome(photos, tables.rows - photos, tables.totals, tracks, writer.skipped, writer.cut)


def _check_request(detector: Predictor, sources: Sequence[Source], request: Request) -> None:
    """An unknown word, a wrong number or a missing package is refused before anything is written."""
    detector.examine([], request.classes, request.threshold, request.tiles, request.maps, request.masks)
    if any(source.is_video for source in sources):
        opencv("Video")
    if request.track:
        if photo := next((source for source in sources if not source.is_video), None):
            raise CapdetError(f"--track needs videos, cameras or streams, and {photo.name} is a photo.")
        Tracker(USUAL_RATE)


def _check_output(output: Manifest, named: Sequence[_Named], request: Request, crops: set[Path]) -> None:
    def paths() -> Iterator[Path]:
        yield from (output.folder / name for name in (PREDICTIONS, COUNTS, *[TRACKS] * request.track))
        yield from crops
        for source, stem in named:
            if request.pictures:
                yield output.folder / PICTURES / f"{stem}.{'mp4' if source.is_video else 'jpg'}"
            if request.maps and not source.is_video:
                yield output.folder / MAPS / f"{stem}.jpg"

    if replaced := {os.path.realpath(path) for path in paths() if path.exists()}:
        for path in (source.path for source, _ in named if source.path):
            if os.path.realpath(path) in replaced:
                raise CapdetError(f"A new picture would replace the input {path}. Give another --output.")
    output.check(paths())
    if request.layout:
        dataset, inputs = Manifest(output.folder / DATASET), [source.path for source, _ in named if source.path]
        dataset.check([dataset.folder / request.layout.start, *check_dataset(dataset, request.layout, inputs)])


def _examine(request: Request, detector: Any, named: Sequence[_Named]) -> Iterator[tuple[Entry, list[bytes]]]:
    """Each photo's entry, and the content of its files. Other threads decode what follows and draw what went before."""
    stamps: deque[str] = deque()

    def paths() -> Iterator[Path]:
        for source, stem in named:
            assert source.path
            stamps.append(stamp_of(source.path, source.name, stem))  # Before it is read, in case it changes meanwhile.
            yield source.path

    def describe(job: tuple[_Named, Finding | UnreadablePhoto, str]) -> tuple[Entry, list[bytes]]:
        (source, stem), finding, stamp = job
        if isinstance(finding, UnreadablePhoto):
            return Entry(source.name, stamp, finding.reason), []
        finding = _with_area(finding.from_origin(Origin(source.path)))
        found, files = finding.objects, {}
        if request.pictures:
            files[f"{PICTURES}/{stem}.jpg"] = _jpeg(_picture(finding), **_PICTURE_QUALITY)
        if finding.view:
            maps = draw_word_maps(finding.view, request.maps, finding.presence, detector.ranked_boxes(finding.view))
            files[f"{MAPS}/{stem}.jpg"] = _jpeg(maps, **_PICTURE_QUALITY)
        if request.crops:
            files |= _crop_files(stem, found)
        return Entry(source.name, stamp, "", found.size, found.labels.tolist(), found.rows(), list(files)), list(
            files.values()
        )

    findings = detector.examine(paths(), maps=request.maps, **request.search)
    jobs = ((pair, finding, stamps.popleft()) for pair, finding in zip(named, findings, strict=True))
    return run_ahead(describe, jobs, ahead=max((os.cpu_count() or 1) // 4, 2))


class _Writer:
    """`earlier_crops` holds an earlier prediction's until they are replaced. Left there, they would pass for new."""

    def __init__(self, detector: Predictor, request: Request, output: Manifest) -> None:
        self.detector, self.request, self.output = detector, request, output
        self.skipped: list[Skipped] = []
        self.cut: list[str] = []
        self.tracks: list[tuple[str, Track]] = []
        ours = output.files() if request.crops else ()
        self.earlier_crops = {path for path in ours if path.is_relative_to(output.folder / CROPS)}

    def examine_photos(self, named: list[_Named], journal: Journal, workers: Workers | None) -> None:
        if done := journal.resume(stamp_of(source.path, source.name, stem) for source, stem in named if source.path):
            say(f"Going on after the {counted(done, 'photo')} that an unfinished prediction has done.")
        examine, left = partial(_examine, self.request), named[done:]
        with progress_bar("photos", len(named), done=done) as bar:
            for entry, contents in workers.map(examine, left) if workers else examine(self.detector, left):
                self._save(zip(entry.files, contents, strict=True))
                journal.add(entry)
                bar.update()

    def add_photo(self, source: Source, entry: Entry, tables: Tables, labelling: Labelling | None) -> None:
        if entry.fault:
            self.skipped.append(Skipped(source.name, entry.fault))
            return
        tables.add(source.name, entry.rows)
        if self.earlier_crops:
            self.earlier_crops -= {self.output.folder / name for name in entry.files}
        if labelling:
            boxes = np.array([row["bbox"] for row in entry.rows], np.float32).reshape(-1, 4)
            boxes[:, 2:] += boxes[:, :2]
            arrays = boxes, np.array([row["score"] for row in entry.rows]), np.array(entry.labels, int)
            found = Objects(*arrays, tables.names, (entry.size[0], entry.size[1]), origin=Origin(source.path))
            labelling.add(source.name, found, list(entry.rows))

    def add_video(self, source: Source, stem: str, tables: Tables, labelling: Labelling | None) -> None:
        try:
            video = Video(source.location, self.request.frame_step)
        except UnreadablePhoto as error:
            self.skipped.append(Skipped(source.name, error.reason))
            return
        tracker, rows_before = Tracker(video.rate) if self.request.track else None, tables.rows

        def findings() -> Iterator[Finding]:
            with progress_bar("frames", video.frames or None) as bar:
                for finding in map(_with_area, self.detector.watch(video, tracker=tracker, **self.request.search)):
                    rows = finding.objects.rows()
                    tables.add(source.name, rows, finding.objects.frame)
                    if labelling:
                        labelling.add(source.name, finding.objects, rows)
                    if self.request.crops:
                        self._save(_crop_files(stem, finding.objects).items())
                    yield finding
                    bar.set_postfix_str(f"{len(finding.objects)} in view", refresh=False)
                    bar.update()

        with video, _ended_by_ctrl_c(video, source.name):
            if self.request.pictures:
                pictures = run_ahead(_picture, findings(), ahead=2)
                write_video(self.output.folder / PICTURES / f"{stem}.mp4", pictures, video.rate, self.output)
            else:
                deque(findings(), maxlen=0)
        self.tracks += [(source.name, track) for track in tracker.tracks] if tracker else []
        if labelling:
            labelling.end_video(tables.rows - rows_before)
        if video.fault:
            self.cut.append(f"{source.name} {video.fault}.")

    def _save(self, files: Iterable[tuple[str, bytes]]) -> None:
        for name, content in files:
            with atomic_path(self.output.folder / name, self.output) as partial_path:
                partial_path.write_bytes(content)
            self.earlier_crops.discard(self.output.folder / name)


def _with_area(finding: Finding) -> Finding:
    """Rounding may leave a box none."""
    return finding._replace(objects=finding.objects[(coco_bboxes(finding.objects.boxes)[:, 2:] > 0).all(1)])


def _picture(finding: Finding) -> Image.Image:
    return finding.objects.draw(finding.photo)


def _crop_files(stem: str, found: Objects) -> dict[str, bytes]:
    return {name: _jpeg(crop, quality=95) for name, crop in named_crops(stem, found)}


def _jpeg(picture: Image.Image, **options: Any) -> bytes:
    picture.save(content := io.BytesIO(), "JPEG", **options)
    return content.getvalue()


@contextmanager
def _ended_by_ctrl_c(video: Video, name: str) -> Iterator[None]:
    """That is the usual end of a camera, so its results are kept. A second Ctrl-C stops the command."""
    if not video.is_live or threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        video.stop()
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, stop)
    say(f"Watching {name}. Ctrl-C ends it and writes the results.")
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)

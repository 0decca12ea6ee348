"""Runs a detector over photos and videos, and fills an output folder."""

import signal
import tempfile
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.export.datasets import DatasetKind, Layout, check_dataset, write_dataset
from capdet_d2.inference.objects import Origin, coco_bboxes
from capdet_d2.inference.predictor import Finding, Predictor, Threshold
from capdet_d2.inference.tracking import Track, Tracker
from capdet_d2.messages import describe_skipped
from capdet_d2.opencv import opencv
from capdet_d2.outputs.crops import Crops
from capdet_d2.outputs.drawing import draw_word_maps
from capdet_d2.outputs.labelling import DATASET, Labelling
from capdet_d2.outputs.places import discard, distinct_stems
from capdet_d2.outputs.sources import Source
from capdet_d2.outputs.tables import COUNTS, PREDICTIONS, TRACKS, Tables, open_tables, write_tracks
from capdet_d2.outputs.video import USUAL_RATE, Video, write_video
from capdet_d2.prefetch import run_ahead
from capdet_d2.progress import progress_bar, say
from capdet_d2.readers import Skipped, UnreadablePhoto
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.ownership import DRAFT, Manifest

PICTURES, MAPS = "pictures", "maps"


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


def write_predictions(detector: Predictor, sources: Sequence[Source], output: Path, request: Request) -> Outcome:
    """predictions.json and counts.csv in `output`, and whatever else the request asks for."""
    _check_request(detector, sources, request)
    named = list(zip(sources, distinct_stems([source.name for source in sources]), strict=True))
    manifest, names = Manifest(output), request.classes or detector.classes
    crops = Crops(manifest, names) if request.crops else None
    _check_output(manifest, named, request, crops)
    videos = [(source, stem) for source, stem in named if source.is_video]
    with ExitStack() as held:
        with open_tables(manifest, names, has_frames=bool(videos)) as tables:
            labelling = None
            if request.dataset:
                labelling = Labelling(Path(held.enter_context(tempfile.TemporaryDirectory(prefix=DRAFT, dir=output))))
            writer = _Writer(detector, request, manifest, tables, crops, labelling)
            writer.add_photos([(source, stem) for source, stem in named if not source.is_video])
            photos = tables.rows
            for source, stem in videos:
                writer.add_video(source, stem)
            if not tables.rows:
                raise CapdetError("\n".join(["None of the files can be read.", *describe_skipped(writer.skipped)]))
        if request.track:
            write_tracks(manifest, writer.tracks)
        elif manifest.is_intact(output / TRACKS):  # It would contradict the new tables.
            discard(manifest, [output / TRACKS])
        if crops:
            discard(manifest, crops.earlier)
        if labelling and request.layout:
            writer.skipped += write_dataset(labelling.photos, names, request.layout, output / DATASET).skipped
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


def _check_output(output: Manifest, named: Sequence[tuple[Source, str]], request: Request, crops: Crops | None) -> None:
    paths = [output.folder / name for name in (PREDICTIONS, COUNTS, *[TRACKS] * request.track)]
    paths += crops.earlier if crops else []
    for source, stem in named:
        if request.pictures:
            paths.append(output.folder / PICTURES / f"{stem}.{'mp4' if source.is_video else 'jpg'}")
        if request.maps and not source.is_video:
            paths.append(output.folder / MAPS / f"{stem}.jpg")
    inputs = [source.path for source, _ in named if source.path]
    if replaced := {path.resolve() for path in paths if path.exists()}:
        for path in inputs:
            if path.resolve() in replaced:
                raise CapdetError(f"A new picture would replace the input {path}. Give another --output.")
    output.check(paths)
    if request.layout:
        dataset = Manifest(output.folder / DATASET)
        dataset.check([dataset.folder / request.layout.start, *check_dataset(dataset, request.layout, inputs)])


class _Writer:
    """While the model runs, other threads decode what follows and draw what went before."""

    def __init__(
        self,
        detector: Any,
        request: Request,
        output: Manifest,
        tables: Tables,
        crops: Crops | None,
        labelling: Labelling | None,
    ) -> None:
        self.detector, self.request, self.output, self.tables = detector, request, output, tables
        self.crops, self.labelling = crops, labelling
        self.skipped: list[Skipped] = []
        self.cut: list[str] = []
        self.tracks: list[tuple[str, Track]] = []
        self._search = {name: getattr(request, name) for name in ("classes", "threshold", "tiles", "masks")}
        self._drawers = {PICTURES: self._picture} if request.pictures else {}
        self._drawers |= {MAPS: self._maps} if request.maps else {}

    def add_photos(self, named: list[tuple[Source, str]]) -> None:
        def findings() -> Iterator[tuple[str, Finding]]:
            results = self.detector.examine([own.path for own, _ in named], maps=self.request.maps, **self._search)
            with progress_bar("photos", len(named)) as bar:
                for (source, stem), result in zip(named, results, strict=True):
                    if isinstance(result, UnreadablePhoto):
                        self.skipped.append(Skipped(source.name, result.reason))
                    else:
                        yield stem, self._record(source, result.from_origin(Origin(source.path)))
                    bar.update()

        _exhaust(run_ahead(lambda pair: self._save(*pair), findings(), ahead=2))

    def add_video(self, source: Source, stem: str) -> None:
        try:
            video = Video(source.location, self.request.frame_step)
        except UnreadablePhoto as error:
            self.skipped.append(Skipped(source.name, error.reason))
            return
        tracker, rows_before = Tracker(video.rate) if self.request.track else None, self.tables.rows

        def findings() -> Iterator[Finding]:
            with progress_bar("frames", video.frames or None) as bar:
                for finding in self.detector.watch(video, tracker=tracker, **self._search):
                    finding = self._record(source, finding)
                    if self.crops:
                        self.crops.save(stem, finding.objects)
                    yield finding
                    bar.set_postfix_str(f"{len(finding.objects)} in view", refresh=False)
                    bar.update()

        with video, _ended_by_ctrl_c(video, source.name):
            if self.request.pictures:
                pictures = run_ahead(self._picture, findings(), ahead=2)
                write_video(self.output.folder / PICTURES / f"{stem}.mp4", pictures, video.rate, self.output)
            else:
                _exhaust(findings())
        self.tracks += [(source.name, track) for track in tracker.tracks] if tracker else []
        if self.labelling:
            self.labelling.end_video(self.tables.rows - rows_before)
        if video.fault:
            self.cut.append(f"{source.name} {video.fault}.")

    def _record(self, source: Source, finding: Finding) -> Finding:
        has_area = (coco_bboxes(finding.objects.boxes)[:, 2:] > 0).all(1)  # Rounding may leave none.
        finding = finding._replace(objects=finding.objects[has_area])
        rows = finding.objects.rows()
        self.tables.add(source.name, rows, finding.objects.frame)
        if self.labelling:
            self.labelling.add(source.name, finding.objects, rows)
        return finding

    def _save(self, stem: str, finding: Finding) -> None:
        for folder, draw in self._drawers.items():
            with atomic_path(self.output.folder / folder / f"{stem}.jpg", self.output) as partial_path:
                draw(finding).save(partial_path, quality=88, subsampling=0)
        if self.crops:
            self.crops.save(stem, finding.objects)

    def _picture(self, finding: Finding) -> Image.Image:
        return finding.objects.draw(finding.photo)

    def _maps(self, finding: Finding) -> Image.Image:
        assert finding.view
        ranked = self.detector.ranked_boxes(finding.view)
        return draw_word_maps(finding.view, self.request.maps, finding.presence, ranked)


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


def _exhaust(items: Iterable[object]) -> None:
    deque(items, maxlen=0)

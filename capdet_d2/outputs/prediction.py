"""Runs a detector over photos and videos, and fills an output folder."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.inference.detector import Detector, Finding
from capdet_d2.messages import describe_skipped
from capdet_d2.opencv import opencv
from capdet_d2.outputs.drawing import draw_marks, draw_word_maps, marks_of
from capdet_d2.outputs.places import distinct_stems
from capdet_d2.outputs.sources import Source, is_video_name
from capdet_d2.outputs.tables import COUNTS, PREDICTIONS, Tables, open_tables
from capdet_d2.outputs.video import Video, write_video
from capdet_d2.progress import progress_bar
from capdet_d2.readers import Skipped, UnreadablePhoto
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.ownership import Manifest
from capdet_d2.threads import prefetched

PICTURES, MAPS = "pictures", "maps"
PICTURE_SIDES = (320, 1920)  # Labels need some room, and larger pictures only take longer.


@dataclass(frozen=True)
class Request:
    """What to find, as for `Detector.predict`, and what to draw. Of a video, each `frame_step`-th frame is read."""

    classes: Sequence[str] | None = None
    threshold: float | None = None
    tiles: int = 1
    pictures: bool = True
    maps: Sequence[str] = ()
    frame_step: int = 1


@dataclass(frozen=True)
class Outcome:
    photos: int
    frames: int
    boxes: Counter[str]  # By label.
    skipped: list[Skipped]
    cut: list[str]  # A sentence for each video that ends before it should.


def write_predictions(detector: Detector, sources: Sequence[Source], output: Path, request: Request) -> Outcome:
    """predictions.json, counts.csv, and the folders pictures and maps, in `output`."""
    # An unknown word or a wrong number is refused before anything is written.
    detector.examine([], request.classes, request.threshold, request.tiles, request.maps)
    named = list(zip(sources, distinct_stems([source.name for source in sources]), strict=True))
    manifest = Manifest(output)
    _check_output(manifest, named, request)
    videos = [(source, stem) for source, stem in named if is_video_name(source.name)]
    if videos:
        opencv("Video")
    with open_tables(manifest, request.classes or detector.classes, has_frames=bool(videos)) as tables:
        writer = _Writer(detector, request, manifest, tables)
        writer.add_photos([(source, stem) for source, stem in named if not is_video_name(source.name)])
        photos = tables.rows
        for source, stem in videos:
            writer.add_video(source, stem)
        if not tables.rows:
            raise CapdetError("\n".join(["None of the files can be read.", *describe_skipped(writer.skipped)]))
    return Outcome(photos, tables.rows - photos, tables.totals, writer.skipped, writer.cut)


def _check_output(output: Manifest, named: Sequence[tuple[Source, str]], request: Request) -> None:
    paths = [output.folder / PREDICTIONS, output.folder / COUNTS]
    for source, stem in named:
        is_video = is_video_name(source.name)
        if request.pictures:
            paths.append(output.folder / PICTURES / f"{stem}.{'mp4' if is_video else 'jpg'}")
        if request.maps and not is_video:
            paths.append(output.folder / MAPS / f"{stem}.jpg")
    if replaced := {path.resolve() for path in paths if path.exists()}:
        for source, _ in named:
            if source.path.resolve() in replaced:
                raise CapdetError(f"A new picture would replace the input {source.path}. Give another --output.")
    output.check(paths)


class _Writer:
    """While the model runs, other threads decode what follows and draw what went before."""

    def __init__(self, detector: Detector, request: Request, output: Manifest, tables: Tables) -> None:
        self.detector, self.request, self.output, self.tables = detector, request, output, tables
        self.skipped: list[Skipped] = []
        self.cut: list[str] = []
        self._examine = partial(
            detector.examine, classes=request.classes, threshold=request.threshold, tiles=request.tiles
        )
        self._drawers = {PICTURES: self._picture} if request.pictures else {}
        self._drawers |= {MAPS: self._maps} if request.maps else {}

    def add_photos(self, named: list[tuple[Source, str]]) -> None:
        def findings() -> Iterator[tuple[str, Finding]]:
            results = self._examine((source.path for source, _ in named), maps=self.request.maps)
            with progress_bar("photos", len(named)) as bar:
                for (source, stem), result in zip(named, results, strict=True):
                    if isinstance(result, UnreadablePhoto):
                        self.skipped.append(Skipped(source.name, result.reason))
                    else:
                        self.tables.add(source.name, result.instances)
                        yield stem, result
                    bar.update()

        _exhaust(prefetched(lambda pair: self._save(*pair), findings(), ahead=2))

    def add_video(self, source: Source, stem: str) -> None:
        try:
            video = Video(source.path, self.request.frame_step)
        except UnreadablePhoto as error:
            self.skipped.append(Skipped(source.name, error.reason))
            return

        def findings() -> Iterator[Finding]:
            with progress_bar("frames", video.frames) as bar:
                for number, result in enumerate(self._examine(video)):
                    if isinstance(result, Finding):
                        self.tables.add(source.name, result.instances, number * video.step)
                        yield result
                    bar.update()

        if self.request.pictures:
            pictures = prefetched(self._picture, findings(), ahead=2)
            write_video(self.output.folder / PICTURES / f"{stem}.mp4", pictures, video.rate, self.output)
        else:
            _exhaust(findings())
        if video.fault:
            self.cut.append(f"{source.name} {video.fault}.")

    def _save(self, stem: str, finding: Finding) -> None:
        for folder, draw in self._drawers.items():
            with atomic_path(self.output.folder / folder / f"{stem}.jpg", self.output) as partial_path:
                draw(finding).save(partial_path, quality=88, subsampling=0)

    def _picture(self, finding: Finding) -> Image.Image:
        longest = min(max(*finding.photo.size, PICTURE_SIDES[0]), PICTURE_SIDES[1])
        return draw_marks(finding.photo, marks_of(finding.instances, self.tables.names), longest)

    def _maps(self, finding: Finding) -> Image.Image:
        assert finding.view
        ranked = self.detector.ranked_boxes(finding.view)
        return draw_word_maps(finding.view, self.request.maps, finding.presence, ranked)


def _exhaust(items: Iterable[object]) -> None:
    deque(items, maxlen=0)

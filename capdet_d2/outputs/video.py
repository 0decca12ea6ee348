"""Reading videos, cameras and streams, and writing videos, with OpenCV."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from queue import Empty, Queue
from typing import Any, Self

import numpy as np
from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.opencv import opencv
from capdet_d2.outputs.sources import feed_name
from capdet_d2.readers import UnreadablePhoto
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.ownership import Manifest

USUAL_RATE = 25.0  # Frames a second, for a file that states none.
_DAMAGED = "video is damaged or in a format that OpenCV lacks"
_SILENT = "camera or stream gives no picture"
# Browsers play both. OpenCV's wheels write only the first, since the usual encoder of the second is under the GPL.
_CODECS = ("vp09", "avc1")

Frame = tuple[int, np.ndarray]  # Its number, and its upright RGB pixels.


class Video:
    """Every `step`-th frame of a file, a camera or a stream. `frames` is a file's own estimate of their number.

    A live one gives its newest frame and drops those that nobody waited for. Once a file is read, `fault` says if it
    ended early.
    """

    def __init__(self, location: Path | int | str, step: int = 1) -> None:
        self.path, self.step, self.fault = location if isinstance(location, Path) else None, step, ""
        self._cv2 = cv2 = _opencv()
        self._capture = _capture(location)
        if not self._capture.grab():
            name, reason = (location, _DAMAGED) if isinstance(location, Path) else (feed_name(location), _SILENT)
            raise UnreadablePhoto(f"Cannot read {name}: {reason}.", reason)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = (rate if 0 < rate < 1000 else USUAL_RATE) / step
        self._stated = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self.frames = -(-self._stated // step)
        self.is_live = self.path is None and not self._stated
        self._is_stopped = False
        self._reader: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._reader:
            self._reader.join()
        self._capture.release()

    def __iter__(self) -> Iterator[Frame]:
        return self._newest() if self.is_live else self._all()

    def stop(self) -> None:
        """Make the frames end."""
        self._is_stopped = True

    def _all(self) -> Iterator[Frame]:
        for number in count():
            seconds = self._capture.get(self._cv2.CAP_PROP_POS_MSEC) / 1000
            if number % self.step == 0:
                is_read, frame = self._capture.retrieve()
                if not is_read:
                    break
                yield number, self._cv2.cvtColor(frame, self._cv2.COLOR_BGR2RGB)
            if self._is_stopped:
                return
            if not self._capture.grab():
                break
        if self._stated and self._is_cut(number + 1, seconds):
            self.fault = f"is cut short: it ends after {number + 1:,} of {self._stated:,} frames"

    def _newest(self) -> Iterator[Frame]:
        frames, waiting = self._all(), Queue[Frame | None]()

        def read() -> None:
            try:
                for frame in frames:
                    with suppress(Empty):
                        waiting.get_nowait()
                    waiting.put(frame)
            finally:
                waiting.put(None)

        first = next(frames, None)
        self._reader = threading.Thread(target=read, daemon=True)
        self._reader.start()
        if first:
            yield first
        while frame := waiting.get():
            yield frame

    def _is_cut(self, frames: int, seconds: float) -> bool:
        """Whole files fall short too: by count where the rate varies, and by both where an editor hid frames."""
        rate = self.rate * self.step
        enough = self._stated - min(max(0.05 * self._stated, 2), 2 * rate)  # Sound may outlast the pictures.
        return max(frames, seconds * rate + 1) < enough and not (self.path and _is_whole_mp4(self.path))


def read_frame(path: Path, number: int) -> np.ndarray:
    """By counting, since seeking misses the frame in files whose rate varies."""
    with Video(path, step=max(number, 1)) as video:
        for own, frame in video:
            if own == number:
                return frame
    raise CapdetError(f"{path} no longer has a frame {number}.")


def write_video(path: Path, pictures: Iterable[Image.Image], rate: float, manifest: Manifest | None = None) -> None:
    """An MP4 file that browsers play, at the first picture's size."""
    cv2, pictures = _opencv(), iter(pictures)
    if (first := next(pictures, None)) is None:
        return
    size = first.width + first.width % 2, first.height + first.height % 2  # The codec needs even sides.
    fault = CapdetError(f"OpenCV cannot write {path}. Check the disk, or give --no-pictures.")
    with atomic_path(path, manifest) as partial:
        writers = (cv2.VideoWriter(_opencv_name(partial), cv2.VideoWriter_fourcc(*own), rate, size) for own in _CODECS)
        if (writer := next((own for own in writers if own.isOpened()), None)) is None:
            raise fault
        try:
            for picture in chain([first], pictures):
                writer.write(cv2.cvtColor(np.asarray(picture.resize(size)), cv2.COLOR_RGB2BGR))
        finally:
            writer.release()
        # OpenCV says nothing about a full disk, but the file then lacks the index that comes last.
        if not cv2.VideoCapture(_opencv_name(partial), cv2.CAP_FFMPEG).grab():
            raise fault


def _is_whole_mp4(path: Path) -> bool:
    """Whether the file is MP4 or QuickTime, and as long as its parts say."""
    position, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while position < size:
            file.seek(position)
            head = file.read(16)
            length = int.from_bytes(head[:4])
            length = int.from_bytes(head[8:]) if length == 1 else length  # A part of 4 GB or more.
            if length < 8:
                return False
            position += length
    return position == size


def _capture(location: Path | int | str) -> Any:
    cv2 = _opencv()
    if isinstance(location, int):
        return cv2.VideoCapture(location)
    capture = cv2.VideoCapture(_opencv_name(location) if isinstance(location, Path) else location, cv2.CAP_FFMPEG)
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


def _opencv() -> Any:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # We report a damaged file ourselves.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # Its warnings may quote an address with its password.
    return opencv("Video")


def _opencv_name(path: Path) -> str:
    """Absolute, so that FFmpeg takes no name for an address, and valid Unicode, without which OpenCV crashes."""
    name = str(path.absolute())
    if name.encode(errors="replace").decode() != name:
        reason = "video's path is not valid Unicode"
        raise UnreadablePhoto(f"Cannot use {path}: {reason}. Rename it.", reason)
    return name

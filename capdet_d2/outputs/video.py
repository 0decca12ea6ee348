"""Reading and writing video files, with OpenCV."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.opencv import opencv
from capdet_d2.readers import UnreadablePhoto
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.ownership import Manifest

USUAL_RATE = 25.0  # Frames a second, for a file that states none.
_DAMAGED = "video is damaged or in a format that OpenCV lacks"


class Video:
    """Every `step`-th frame of a file, upright and in RGB. `frames` is the file's own estimate of their number.

    Once they are read, `fault` says if the file ended early.
    """

    def __init__(self, path: Path, step: int = 1) -> None:
        self.path, self.step, self.fault = path, step, ""
        self._cv2 = cv2 = _opencv()
        self._capture = cv2.VideoCapture(_opencv_name(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        if not self._capture.grab():
            raise UnreadablePhoto(f"Cannot read {path}: {_DAMAGED}.", _DAMAGED)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = (rate if 0 < rate < 1000 else USUAL_RATE) / step
        self._stated = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self.frames = -(-self._stated // step)

    def __iter__(self) -> Iterator[np.ndarray]:
        for number in count():
            seconds = self._capture.get(self._cv2.CAP_PROP_POS_MSEC) / 1000
            if number % self.step == 0:
                is_read, frame = self._capture.retrieve()
                if not is_read:
                    break
                yield self._cv2.cvtColor(frame, self._cv2.COLOR_BGR2RGB)
            if not self._capture.grab():
                break
        self._capture.release()
        if self._is_cut(number + 1, seconds):
            self.fault = f"is cut short: it ends after {number + 1:,} of {self._stated:,} frames"

    def _is_cut(self, frames: int, seconds: float) -> bool:
        """Whole files fall short too: by count where the rate varies, and by both where an editor hid frames."""
        rate = self.rate * self.step
        enough = self._stated - min(max(0.05 * self._stated, 2), 2 * rate)  # Sound may outlast the pictures.
        return max(frames, seconds * rate + 1) < enough and not _is_whole_mp4(self.path)


def write_video(path: Path, pictures: Iterable[Image.Image], rate: float, manifest: Manifest | None = None) -> None:
    """An MPEG-4 file at the first picture's size."""
    cv2, pictures = _opencv(), iter(pictures)
    if (first := next(pictures, None)) is None:
        return
    size = first.width + first.width % 2, first.height + first.height % 2  # The codec needs even sides.
    fault = CapdetError(f"OpenCV cannot write {path}. Check the disk, or give --no-pictures.")
    with atomic_path(path, manifest) as partial:
        writer = cv2.VideoWriter(_opencv_name(partial), cv2.VideoWriter_fourcc(*"mp4v"), rate, size)
        try:
            if not writer.isOpened():
                raise fault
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


def _opencv() -> Any:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # We report a damaged file ourselves.
    return opencv("Video")


def _opencv_name(path: Path) -> str:
    """Absolute, so that FFmpeg takes no name for an address, and valid Unicode, without which OpenCV crashes."""
    name = str(path.absolute())
    if name.encode(errors="replace").decode() != name:
        reason = "video's path is not valid Unicode"
        raise UnreadablePhoto(f"Cannot use {path}: {reason}. Rename it.", reason)
    return name

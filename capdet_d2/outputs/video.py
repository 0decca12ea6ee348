"""Reading and writing video files, with OpenCV."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.readers import UnreadablePhoto
from capdet_d2.storage.files import atomic_path

USUAL_RATE = 25.0  # Frames a second, for a file that states none.
_DAMAGED = "video is damaged or in a format that OpenCV lacks"


class Video:
    """Every `step`-th frame of a file, upright and in RGB. `frames` is the file's own estimate of their number."""

    def __init__(self, path: Path, step: int = 1) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # We report a damaged file ourselves.
        self.path, self.step = path, step
        self._capture = cv2.VideoCapture(_opencv_name(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        if not self._capture.grab():
            raise UnreadablePhoto(f"Cannot read {path}: {_DAMAGED}.", _DAMAGED)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = (rate if 0 < rate < 1000 else USUAL_RATE) / step
        self.frames = max(-(-int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)) // step), 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        for number in count():
            if number % self.step == 0:
                is_read, frame = self._capture.retrieve()
                if not is_read:
                    break
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            if not self._capture.grab():
                break
        self._capture.release()


def write_video(path: Path, pictures: Iterable[Image.Image], rate: float) -> None:
    """An MPEG-4 file at the first picture's size."""
    pictures = iter(pictures)
    if (first := next(pictures, None)) is None:
        return
    size = first.width + first.width % 2, first.height + first.height % 2  # The codec needs even sides.
    with atomic_path(path) as partial:
        writer = cv2.VideoWriter(_opencv_name(partial), cv2.VideoWriter_fourcc(*"mp4v"), rate, size)
        try:
            if not writer.isOpened():
                raise CapdetError(f"OpenCV cannot write {path}. Check the disk, or give --no-pictures.")
            for picture in chain([first], pictures):
                writer.write(cv2.cvtColor(np.asarray(picture.resize(size)), cv2.COLOR_RGB2BGR))
        finally:
            writer.release()


def _opencv_name(path: Path) -> str:
    """Absolute, so that FFmpeg takes no name for an address, and valid Unicode, without which OpenCV crashes."""
    name = str(path.absolute())
    if name.encode(errors="replace").decode() != name:
        reason = "video's path is not valid Unicode"
        raise UnreadablePhoto(f"Cannot use {path}: {reason}. Rename it.", reason)
    return name

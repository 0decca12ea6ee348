"""Runs an exported detector, with neither Detectron2 nor torch."""

import importlib.util
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.extras import optional
from capdet_d2.inference.objects import Objects, PhotoLike, upright_photo
from capdet_d2.inference.predictor import Finding, Predictor, Threshold
from capdet_d2.messages import examples
from capdet_d2.prefetch import run_ahead
from capdet_d2.readers import UnreadablePhoto, load_photo, photo_size
from capdet_d2.storage.files import digest, file_digest

ONNX_FILE = "model.onnx"  # Its name in a folder.
_METADATA = ("classes", "thresholds", "preprocessing", "outputs")
_PADDING = (124, 116, 104)  # ImageNet's mean colour, which encoders read as nothing.


class _Session(NamedTuple):
    metadata: dict[str, str]
    run: Callable[[np.ndarray], Sequence[np.ndarray]]


class OnnxDetector(Predictor[Objects]):
    """A detector from `capdet export --format onnx`. It needs neither Detectron2 nor torch.

    It has `Detector`'s `predict`, `stream`, `classes` and `thresholds`, and gives `Objects`. It finds only the run's
    classes, and without tiles.

    Args:
        path: The .onnx file, or a folder that holds model.onnx.
        runtime: "onnxruntime" or "openvino". By default the first of them that is installed.

    Example:
        from capdet_d2 import OnnxDetector

        (found,) = OnnxDetector("model.onnx").predict("photo.jpg")
        print(found.boxes, found.scores, found.rows())
    """

    def __init__(self, path: str | Path, runtime: str | None = None) -> None:
        self.path = Path(path, ONNX_FILE) if Path(path).is_dir() else Path(path)
        if not self.path.is_file():
            raise CapdetError(f"There is no file {self.path}. Write one with: capdet export RUN --format onnx")
        runtime = runtime or next(filter(importlib.util.find_spec, _RUNTIMES), "onnxruntime")
        if runtime not in _RUNTIMES:
            raise CapdetError(f"The runtime must be {' or '.join(_RUNTIMES)}, not {runtime!r}.")
        self._identity = digest(runtime, file_digest(self.path))
        library = optional(runtime, "An ONNX file")
        try:
            # Neither reads this variable, which is how users limit torch's threads.
            self._session = _RUNTIMES[runtime](library, self.path, int(os.environ.get("OMP_NUM_THREADS") or 0))
        except Exception as error:  # Their errors share no other base.
            raise CapdetError(f"{runtime} cannot load {self.path}: {' '.join(str(error).split())[:400]}") from error
        try:
            self.classes, thresholds, preprocessing, outputs = (
                json.loads(self._session.metadata[key]) for key in _METADATA
            )
            self.thresholds = dict(zip(self.classes, map(float, thresholds), strict=True))
            self._fixed_size = (preprocessing["width"], preprocessing["height"]) if "width" in preprocessing else None
            self._decode_at_least = preprocessing.get("decode_at_least")
            self._has_masks = "masks" in outputs
        except (KeyError, ValueError, TypeError, AttributeError):
            raise CapdetError(f"{self.path} lacks the classes that `capdet export` writes. Export it again.") from None

    def examine(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        classes: Sequence[str] | None = None,
        threshold: Threshold = None,
        tiles: int = 1,
        maps: Sequence[str] = (),
        masks: bool | None = None,
    ) -> Iterator[Finding | UnreadablePhoto]:
        names = self._names(classes)
        if tiles != 1 or maps:
            raise CapdetError("An ONNX file gives neither tiles nor maps. Use the run that it was exported from.")
        if unknown := [name for name in names if name not in self.thresholds]:
            raise CapdetError(f"{self.path} cannot find {examples(unknown)}, only {examples(self.classes, 20)}.")
        if masks and not self._has_masks:
            raise CapdetError(f"{self.path} gives no masks. Export it again with --masks.")
        floors = self._floors(names, threshold)
        loaded = run_ahead(self._load, [photos] if isinstance(photos, PhotoLike) else photos)
        return (
            own if isinstance(own, UnreadablePhoto) else self._examine(*own, names, floors, bool(masks))
            for own in loaded
        )

    @property
    def identity(self) -> str:
        return self._identity

    def _result(self, objects: Objects) -> Objects:
        return objects

    def _load(self, source: PhotoLike) -> tuple[Image.Image, tuple[int, int]] | UnreadablePhoto:
        """The photo, which may be decoded smaller, and its own size."""
        try:
            if isinstance(source, str | Path):
                return load_photo(source, self._decode_at_least), photo_size(source)
            photo = upright_photo(source)
            return photo, photo.size
        except UnreadablePhoto as error:
            return error

    def _examine(
        self, photo: Image.Image, size: tuple[int, int], names: list[str], floors: np.ndarray, masks: bool
    ) -> Finding:
        pixels, filled = _padded(photo, self._fixed_size) if self._fixed_size else (photo, photo.size)
        boxes, scores, labels, *box_masks = self._session.run(np.asarray(pixels))
        boxes = (boxes / (filled * 2)).clip(0, 1) * (size * 2)
        is_found = (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        is_wanted = labels[:, None] == [self.classes.index(name) for name in names]
        rows, columns = (is_wanted & is_found[:, None] & (scores[:, None] >= floors)).nonzero()
        own_masks = box_masks[0][rows] if masks else None
        return Finding(photo, Objects(boxes[rows].astype(np.float32), scores[rows], columns, names, size, own_masks))


def _padded(photo: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, tuple[int, int]]:
    """The photo, undistorted, in the top left of a picture of `size`; and how much of that it fills."""
    scale = min(size[0] / photo.width, size[1] / photo.height)
    width, height = (max(round(side * scale), 1) for side in photo.size)
    picture = Image.new("RGB", size, _PADDING)
    picture.paste(photo.resize((width, height), Image.Resampling.BICUBIC))
    return picture, (width, height)


def _onnxruntime(library: Any, path: Path, threads: int) -> _Session:
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4  # Its errors come as exceptions too.
    wanted = "CUDAExecutionProvider", "CPUExecutionProvider"
    providers = [name for name in wanted if name in library.get_available_providers()]
    session = library.InferenceSession(path, options, providers=providers)
    return _Session(session.get_modelmeta().custom_metadata_map, lambda image: session.run(None, {"image": image}))


def _openvino(library: Any, path: Path, threads: int) -> _Session:
    core = library.Core()
    model = core.read_model(path)
    keys = [key for key in _METADATA if model.has_rt_info(["framework", key])]
    metadata = {key: model.get_rt_info(["framework", key]).astype(str) for key in keys}
    # Left to itself it takes bfloat16 where it can, and results would differ from machine to machine.
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads})
    return _Session(metadata, lambda image: compiled(image, share_inputs=False).to_tuple())


_RUNTIMES = {"onnxruntime": _onnxruntime, "openvino": _openvino}

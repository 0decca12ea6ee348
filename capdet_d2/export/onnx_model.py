"""A run's detector as one ONNX file."""

import importlib.util
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image

from capdet_d2 import __version__
from capdet_d2.errors import CapdetError
from capdet_d2.export.graph import PhotoToBoxes
from capdet_d2.inference.detector import Detector
from capdet_d2.outputs.places import check_replaceable, discard, manifest_for_file
from capdet_d2.progress import say
from capdet_d2.scenes.backdrops import draw_backdrop
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.run_folder import RunFolder

OPSET = 18  # The first whose Resize can antialias.
OUTPUTS = {
    "boxes": "float32 [N, 4]: left, top, right, bottom in the photo's pixels",
    "scores": "float32 [N]: best first; keep those that reach their class's threshold",
    "labels": "int64 [N]: indices into classes and thresholds",
}
PREPROCESSING = {
    "input": "image",
    "dtype": "uint8",
    "layout": "height, width, channel",
    "channels": "RGB",
    "orientation": "upright: apply the EXIF orientation first",
    "size": "any: the model resizes and normalises the photo itself",
}
_TRACED_SIZE, _CHECKED_SIZE = (400, 300), (210, 330)


def export_onnx(run: RunFolder, output: Path, *, overwrite: bool = False) -> Path:
    """`output` is the file, or a folder to put model.onnx in."""
    path = output / "model.onnx" if output.is_dir() else output
    manifest = manifest_for_file(path)
    check_replaceable(manifest, [path], overwrite)
    detector = Detector.load(run.path, ["MODEL.DEVICE", "cpu", "CAPDET.PRECISION", "float32"])
    detector.model.roi_heads.mask_on = False  # The file gives boxes alone.
    metadata = {
        "classes": detector.classes,
        "thresholds": [entry.threshold for entry in detector.info.classes],
        "preprocessing": PREPROCESSING,
        "outputs": OUTPUTS,
    }
    with atomic_path(path, manifest) as partial_path:
        _trace(PhotoToBoxes(detector).eval(), partial_path)
        model = onnx.load(partial_path)
        model.producer_name, model.producer_version = "capdet-d2", __version__
        onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
        onnx.save(model, partial_path, format="protobuf")
        _check(detector, partial_path)
        discard(manifest, manifest.edited([path]))
    return path


def _trace(graph: PhotoToBoxes, path: Path) -> None:
    axes = {"image": {0: "height", 1: "width"}} | {name: {0: "detections"} for name in OUTPUTS}
    example = _example(_TRACED_SIZE)
    torch._C._jit_set_onnx_log_enabled(False)  # Or else a failure prints the whole graph.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _antialiased_resizing():
        graph(example)  # What is loaded or measured on first use must stay out of the trace.
        try:
            torch.onnx.export(
                graph,
                (example,),
                str(path),
                dynamo=False,  # The newer exporter cannot follow Detectron2's heads.
                opset_version=OPSET,
                input_names=["image"],
                output_names=list(OUTPUTS),
                dynamic_axes=axes,
            )
        except RuntimeError as error:
            raise CapdetError(f"This model cannot be exported to ONNX: {str(error).splitlines()[0]}") from error


def _check(detector: Detector, path: Path) -> None:
    """A part that fixes its sizes in a trace fails silently, so try a photo of another shape."""
    if importlib.util.find_spec("onnxruntime") is None:
        say("The export is unchecked. With onnxruntime installed, it is compared with the detector.")
        return
    import onnxruntime

    example = _example(_CHECKED_SIZE)
    expected = detector.predict(example.numpy(), threshold=0)[0].scores.numpy()
    fault = "This model cannot be exported to ONNX, because its graph does not follow the photo's size."
    onnxruntime.set_default_logger_severity(4)  # Its errors come as exceptions too.
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        (scores,) = session.run(["scores"], {"image": example.numpy()})
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise CapdetError(f"{fault} ONNX Runtime says: {error}") from error
    if not np.isclose(scores.max(initial=0), expected.max(initial=0), rtol=0.05, atol=0.005):
        raise CapdetError(fault)


def _example(size: tuple[int, int]) -> torch.Tensor:
    photo, _ = draw_backdrop(size, Random(0))
    photo.paste(Image.effect_mandelbrot((150, 130), (-2, -1.3, 1, 1.3), 40), (30, 60))
    return torch.from_numpy(np.array(photo.convert("RGB")))


@contextmanager
def _antialiased_resizing() -> Iterator[None]:
    """The exporter lacks these two operators, though ONNX has them."""
    modes = {"aten::_upsample_bicubic2d_aa": "cubic", "aten::_upsample_bilinear2d_aa": "linear"}
    for name, mode in modes.items():
        torch.onnx.register_custom_op_symbolic(name, partial(_resize, mode), OPSET)
    try:
        yield
    finally:
        for name in modes:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)


def _resize(mode: str, graph: Any, pixels: Any, size: Any, *_: Any) -> Any:
    from torch.onnx import symbolic_opset9

    leading = graph.op("Shape", pixels, end_i=2)
    sizes = graph.op("Concat", leading, graph.op("Cast", size, to_i=onnx.TensorProto.INT64), axis_i=0)
    options = {"mode_s": mode, "antialias_i": 1, "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
    return graph.op("Resize", pixels, symbolic_opset9.unused(graph), symbolic_opset9.unused(graph), sizes, **options)

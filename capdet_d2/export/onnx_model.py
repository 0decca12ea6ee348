"""A run's detector as one ONNX file."""

import importlib.util
import json
import warnings
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image

from capdet_d2 import __version__
from capdet_d2.encoders.store import DECODE_AT_LEAST
from capdet_d2.errors import CapdetError
from capdet_d2.export.graph import PhotoToBoxes
from capdet_d2.extras import optional
from capdet_d2.inference.detector import Detector
from capdet_d2.inference.onnx_detector import ONNX_FILE, OnnxDetector
from capdet_d2.outputs.places import check_replaceable, discard, manifest_for_file
from capdet_d2.progress import say
from capdet_d2.scenes.backdrops import draw_backdrop
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.run_folder import RunFolder

OPSET = 18
TRACEABLE = {"MODEL.DEVICE": "cpu", "CAPDET.PRECISION": "float32", "CAPDET.RUNTIME": "torch"}
OUTPUTS = {
    "boxes": "float32 [N, 4]: left, top, right, bottom in the photo's pixels",
    "scores": "float32 [N]: best first; keep those that reach their class's threshold",
    "labels": "int64 [N]: indices into classes and thresholds",
}
MASKS = {"masks": "float32 [N, S, S]: each spans its box; resize it to the box, and keep what reaches 0.5"}
PREPROCESSING = {
    "input": "image",
    "dtype": "uint8",
    "layout": "height, width, channel",
    "channels": "RGB",
    "orientation": "upright: apply the EXIF orientation first",
    "size": "any: the model resizes and normalises the photo itself",
}
_TRACED_SIZE, _CHECKED_SIZE = (400, 300), (210, 330)


def export_onnx(
    run: RunFolder, output: Path, *, masks: bool = False, size: tuple[int, int] | None = None, overwrite: bool = False
) -> Path:
    """`output` is the file, or a folder to put model.onnx in. A `size`, width and height, fixes every shape."""
    path = output / ONNX_FILE if output.is_dir() else output
    manifest = manifest_for_file(path)
    check_replaceable(manifest, [path], overwrite)
    detector = Detector.load(run.path, TRACEABLE)
    with atomic_path(path, manifest) as partial_path:
        write_onnx(detector, partial_path, masks, size)
        discard(manifest, manifest.edited([path]))
    return path


def write_onnx(detector: Detector, path: Path, masks: bool | None, size: tuple[int, int] | None = None) -> None:
    """From a detector that is `TRACEABLE`, which then gives no more masks. `masks=None` adds them if it can."""
    graph = PhotoToBoxes(detector, is_fixed=size is not None).eval()
    has_masks = graph.is_dense and detector.cfg.MODEL.MASK_ON
    if (masks and not has_masks) or (size and not graph.is_dense):
        raise CapdetError(f"{'--masks' if masks else '--size'} needs a run of the default or the large config.")
    graph.masks = has_masks if masks is None else masks
    detector.model.roi_heads.mask_on = False  # The head's own masks would end up in the trace.
    outputs = OUTPUTS | (MASKS if graph.masks else {})
    _trace(graph, path, list(outputs), size)
    if size:
        _fold_constants(path)
    preprocessing: dict[str, Any] = PREPROCESSING | ({"decode_at_least": DECODE_AT_LEAST} if graph.encoder else {})
    if size:
        preprocessing |= {"size": "fixed: shrink or enlarge the photo to fit, and pad it"}
        preprocessing |= {"width": size[0], "height": size[1], "decode_at_least": max(size)}
    metadata = {
        "classes": detector.classes,
        "thresholds": [entry.threshold for entry in detector.info.classes],
        "preprocessing": preprocessing,
        "outputs": outputs,
    }
    model = onnx.load(path, format="protobuf")
    model.producer_name, model.producer_version = "capdet-d2", __version__
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    standard = [entry for entry in model.opset_import if not entry.domain]
    del model.opset_import[:]  # ONNX Runtime lists its own, though no node is from them.
    model.opset_import.extend(standard)
    onnx.save(model, path, format="protobuf")
    _check(detector, path, size or _CHECKED_SIZE)


def _trace(graph: PhotoToBoxes, path: Path, outputs: list[str], size: tuple[int, int] | None) -> None:
    axes = {"image": {0: "height", 1: "width"}} | {name: {0: "detections"} for name in outputs}
    example = torch.from_numpy(_example(size or _TRACED_SIZE))
    # The exporter switches this log on before it calls the graph, and a failure then prints every node.
    graph.register_forward_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        graph(example)  # What is loaded or measured on first use must stay out of the trace.
        try:
            torch.onnx.export(
                graph,
                (example,),
                str(path),
                dynamo=False,  # The newer exporter cannot follow Detectron2's heads.
                opset_version=OPSET,
                input_names=["image"],
                output_names=outputs,
                dynamic_axes=None if size else axes,
            )
        except RuntimeError as error:
            raise CapdetError(f"This model cannot be exported to ONNX: {str(error).splitlines()[0]}") from error


def _fold_constants(path: Path) -> None:
    """The trace still computes its sizes. ONNX Runtime's basic level makes them numbers, in standard operators."""
    onnxruntime = optional("onnxruntime", "--size")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    model = onnx.load(path, format="protobuf")
    for output in model.graph.output:  # The trace's symbols would hide the numbers.
        output.type.tensor_type.ClearField("shape")
    onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), path, format="protobuf")


def _check(detector: Detector, path: Path, size: tuple[int, int]) -> None:
    """A part that fixes its sizes in a trace fails silently, so try a photo of another shape where one may come."""
    if importlib.util.find_spec("onnxruntime") is None:
        say("The export is unchecked. With onnxruntime installed, it is compared with the detector.")
        return
    example = _example(size)
    expected = detector.predict(example, threshold=0, masks=False)[0].scores.numpy()
    fault = "This model cannot be exported to ONNX, because its graph does not follow the photo's size."
    try:
        scores = OnnxDetector(path, "onnxruntime").predict(example, threshold=0)[0].scores
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise CapdetError(f"{fault} ONNX Runtime says: {error}") from error
    if not np.isclose(scores.max(initial=0), expected.max(initial=0), rtol=0.05, atol=0.005):
        raise CapdetError(fault)


def _example(size: tuple[int, int]) -> np.ndarray:
    photo, _ = draw_backdrop(_TRACED_SIZE, Random(0))
    photo.paste(Image.effect_mandelbrot((150, 130), (-2, -1.3, 1, 1.3), 40), (30, 60))
    return np.array(photo.convert("RGB").resize(size))

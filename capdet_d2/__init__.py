"""Train an object detector from photos and their captions. Importing this registers its parts with Detectron2."""

import importlib
import importlib.util
import logging
import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capdet_d2.errors import CapdetError

if TYPE_CHECKING:
    from capdet_d2.config import add_capdet_config
    from capdet_d2.data.datasets import register_box_dataset, register_caption_dataset
    from capdet_d2.engine.mapper import PseudoGTMapper
    from capdet_d2.engine.trainer import Trainer
    from capdet_d2.engine.training import train
    from capdet_d2.inference.detector import Detector
    from capdet_d2.inference.onnx_detector import OnnxDetector
    from capdet_d2.pipeline.prepare import prepare

__version__ = "0.1.0"
__all__ = [
    "CapdetError",
    "Detector",
    "OnnxDetector",
    "PseudoGTMapper",
    "Trainer",
    "add_capdet_config",
    "prepare",
    "register_box_dataset",
    "register_caption_dataset",
    "train",
]

_HOMES = {
    "Detector": "inference.detector",
    "OnnxDetector": "inference.onnx_detector",
    "PseudoGTMapper": "engine.mapper",
    "Trainer": "engine.trainer",
    "add_capdet_config": "config",
    "prepare": "pipeline.prepare",
    "register_box_dataset": "data.datasets",
    "register_caption_dataset": "data.datasets",
    "train": "engine.training",
}
NO_DETECTRON2 = """capdet-d2 needs Detectron2, which is not on PyPI. Install it in this environment with either of:
  conda install -c conda-forge detectron2
  pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git
In a clone of capdet-d2, ./run makes an environment that has it. An exported .onnx file runs without it."""


def has_detectron2() -> bool:
    return importlib.util.find_spec("detectron2") is not None


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "OnnxDetector" and not has_detectron2():
        raise ModuleNotFoundError(NO_DETECTRON2, name="detectron2")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


# Idle OpenMP threads would spin for a fifth of a second, on cores that other programs need.
os.environ.setdefault("KMP_BLOCKTIME", "1")
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# iopath 0.1.9, which Detectron2 reads files with, logs a traceback about its own telemetry.
logging.getLogger("iopath.common.file_io").addFilter(lambda record: "telemetry" not in str(record.msg))
# Detectron2's anchor generator sets this off.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")

# The `capdet` command imports what each subcommand needs, so that --help and check do not wait for torch.
if Path(getattr(sys.modules["__main__"], "__file__", None) or "").name != "capdet" and has_detectron2():
    importlib.import_module(f"{__name__}.modeling")
    importlib.import_module(f"{__name__}.modeling.hub_weights")
    importlib.import_module(f"{__name__}.data.builtin")

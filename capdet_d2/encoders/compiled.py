"""Graphs that OpenVINO compiles for this processor, in floats or with 8-bit products."""

import importlib.util
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capdet_d2.errors import CapdetError
from capdet_d2.extras import optional
from capdet_d2.storage.files import cache_dir, digest
from capdet_d2.storage.records import DamagedRecord, read_record, write_record
from capdet_d2.threads import MOST_SIDE_BY_SIDE

Node = Any  # An operation of a graph, which stands for its output.
_COMPILING = threading.RLock()


def uses_openvino(runtime: str, device: torch.device) -> bool:
    """By CAPDET.RUNTIME. Its kernels were measured only on x86."""
    if runtime not in ("auto", "torch", "openvino"):
        raise CapdetError(f"CAPDET.RUNTIME must be auto, torch or openvino, not {runtime!r}.")
    if device.type != "cpu" or runtime != "auto":
        return device.type == "cpu" and runtime == "openvino"
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and bool(importlib.util.find_spec("openvino"))


def operations() -> Any:
    return optional("openvino", "CAPDET.RUNTIME").opset13


def floats(values: Tensor | float) -> Node:
    return operations().constant(np.asarray(values, np.float32))


def indices(*values: int) -> Node:
    return operations().constant(np.array(values, np.int64))


def linear(inputs: Node, weight: Tensor, bias: Tensor, is_int8: bool = False, lowest: float | None = None) -> Node:
    """In 8 bits each token gets its own scale, so no photo is needed to set the scales, and none clips.

    `lowest` is a bound below all inputs. If there is one, no levels are spent beneath it.
    """
    op = operations()
    if not is_int8:
        return op.add(op.matmul(inputs, floats(weight), False, True), floats(bias))
    if lowest is None:
        # A few input channels are far larger than the rest, and their weights far smaller. They meet halfway.
        gains = weight.square().mean(0).pow(0.25)
        gains = gains.clamp(min=1e-3 * float(gains.max()) + 1e-12)
        inputs, weight = op.multiply(inputs, floats(gains)), weight / gains
        peaks, bounds = op.reduce_max(op.abs(inputs), indices(-1), True), (-128 / 127, 1.0)
    else:
        inputs = op.add(inputs, floats(torch.full(weight.shape[1:], -lowest)))
        peaks, bounds = op.reduce_max(inputs, indices(-1), True), (0.0, 1.0)
    steps = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    whole = (weight / steps).round_()
    bias = bias + (lowest or 0) * steps[:, 0] * whole.sum(1)
    peaks = op.maximum(peaks, floats(1e-12))
    rounded = op.fake_quantize(op.divide(inputs, peaks), *map(floats, bounds * 2), 256)
    weights = op.multiply(op.convert(op.constant(whole.to(torch.int8).numpy()), np.float32), floats(steps))
    return op.add(op.multiply(op.matmul(rounded, weights, False, True), peaks), floats(bias))


@cache
def has_int8() -> bool:
    """Whether the processor has VNNI. Without it, 8-bit products are slower than floats, and their sums overflow."""

    def sums() -> tuple[list[Node], list[Node]]:
        ones = operations().parameter([1, -1, 64], np.float32)
        return [ones], [linear(ones, torch.ones(64, 64), torch.zeros(64), True, lowest) for lowest in (None, 0)]

    return all(own.allclose(torch.tensor(64.0), rtol=0.01) for own in Compiled(sums)(torch.ones(1, 16, 64)))


class Compiled:
    """A function of float32 tensors. `build` gives its graph's inputs and outputs. Threads may call it side by side.

    With a `key`, which names all that the graph depends on, the compiled graph is kept in the cache.
    """

    def __init__(
        self, build: Callable[[], tuple[list[Node], list[Node]]], dtype: torch.dtype = torch.float32, key: object = None
    ) -> None:
        self.build, self.dtype, self.key = build, dtype, key
        self._models: dict[tuple[int, int], Any] = {}
        self._idle: dict[tuple[int, int], list[Any]] = {}

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        key = os.getpid(), torch.get_num_threads()
        with _COMPILING:
            if key not in self._models:
                self._models[key], self._idle[key] = self._compile(key[1]), []
            request = self._idle[key].pop() if self._idle[key] else self._models[key].create_infer_request()
        outputs = request.infer([own.contiguous().numpy() for own in inputs], share_inputs=True).to_tuple()
        self._idle[key].append(request)
        return list(map(torch.from_numpy, outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.build, self.dtype, self.key)

    def _compile(self, threads: int) -> Any:
        """Each call gets as many threads as torch would give it."""
        library = optional("openvino", "CAPDET.RUNTIME")
        streams = max(min((os.cpu_count() or 1) // threads, MOST_SIDE_BY_SIDE), 1)
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if self.dtype == torch.bfloat16 else "f32",
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": streams * threads,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # Or else two processes would queue for the same core.
        }
        core = library.Core()
        machine = library.__version__, core.get_property("CPU", "FULL_DEVICE_NAME"), os.getenv("ONEDNN_MAX_CPU_ISA")
        path = cache_dir() / "compiled" / f"{digest(self.key, self.dtype, machine)}.safetensors"
        if self.key is not None:
            with suppress(OSError, DamagedRecord, RuntimeError):
                return core.import_model(read_record(path)["graph"].numpy().tobytes(), "CPU", settings)
        inputs, outputs = self.build()
        model = core.compile_model(library.Model(outputs, inputs), "CPU", settings)
        if self.key is not None:
            with suppress(OSError):  # Prediction also works where nothing can be written.
                write_record(path, {"graph": torch.frombuffer(model.export_model().getbuffer(), dtype=torch.uint8)})
        return model

"""A training step that a GPU replays by itself. Launched one by one, its kernels take longer to start than to run."""

import logging
import time
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from detectron2.engine import SimpleTrainer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from capdet_d2.engine.fresh_views import Views

READ_EVERY = 10  # Steps. Only reading the losses makes the host wait.
Losses = dict[str, Tensor]


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    views: Views
    losses: Losses


class ReplayingTrainer(SimpleTrainer):
    """Records the forward and backward pass as a CUDA graph, once for each shape of `Views`.

    It runs them as usual on a CPU, in several processes, and for a model that waits for the GPU in between.
    """

    def __init__(self, model: nn.Module, views: Iterator[Views], optimizer: Any, patch_size: int, steps: int) -> None:
        super().__init__(model, views, optimizer)
        self.views, self.patch_size, self.steps = views, patch_size, steps
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._can_record = self._weights[0].is_cuda and not isinstance(model, DistributedDataParallel)
        self._recordings: dict[torch.Size, _Recording] = {}
        self._unread: list[Tensor] = []
        self._names: list[str] = []
        self._data_time = 0.0

    def run_step(self) -> None:
        start = time.perf_counter()
        views = next(self.views)
        self._data_time = time.perf_counter() - start
        if self._can_record and views.pixels.shape not in self._recordings:
            self._record(Views(*(field.clone() for field in views)))
        if recording := self._recordings.get(views.pixels.shape):
            for kept, field in zip(recording.views, views, strict=True):
                kept.copy_(field)
            recording.graph.replay()
        losses = recording.losses if recording else self._gradients(views)
        self.optimizer.step()
        self._names = list(losses)
        self._unread.append(torch.stack(list(losses.values())))
        if len(self._unread) == READ_EVERY or self.iter + 1 == self.steps:
            self._read_losses()

    def state_dict(self) -> dict[str, Any]:
        if self._unread and not torch.stack(self._unread).isfinite().all():
            raise FloatingPointError("A checkpoint would hold weights that have diverged.")
        return super().state_dict()

    def _read_losses(self) -> None:
        means, self._unread = torch.stack(self._unread).mean(0).cpu(), []
        self._write_metrics(dict(zip(self._names, means, strict=True)), self._data_time)

    def _gradients(self, views: Views) -> Losses:
        self.optimizer.zero_grad(set_to_none=False)  # All recordings write to the same gradients.
        losses = self.model(views.inputs(self.patch_size))
        torch.stack(list(losses.values())).sum().backward()
        return {name: loss.detach() for name, loss in losses.items()}

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream()

    def _record(self, views: Views) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._gradients(views)  # Libraries set themselves up for a new shape.
            self._can_record = self._never_waits(views)
        torch.cuda.current_stream().wait_stream(self._stream)
        if self._can_record:
            graph, pool = torch.cuda.CUDAGraph(), next((own.graph.pool() for own in self._recordings.values()), None)
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                self._recordings[views.pixels.shape] = _Recording(graph, views, self._gradients(views))

    def _never_waits(self, views: Views) -> bool:
        """Tried beforehand, since a recording that fails leaves CUDA's random numbers unusable."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # It calls itself a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            self._gradients(views)
        except RuntimeError:
            logging.getLogger(__name__).info("The model waits for the GPU, so its steps are slower.", exc_info=True)
            return False
        finally:
            torch.cuda.set_sync_debug_mode(before)
        return True

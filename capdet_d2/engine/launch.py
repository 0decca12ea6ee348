"""Starts one process, several, or one of torchrun's, on CPUs or GPUs."""

import gc
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from detectron2 import engine
from detectron2.utils import comm
from torch import distributed

from capdet_d2.errors import CapdetError


def launch(
    main: Callable[..., Any],
    arguments: tuple[Any, ...],
    *,
    device: str,
    processes: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> None:
    """Call `main(*arguments)` in `processes` processes on each of `machines`."""
    is_one_of_several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if device not in ("cpu", "cuda") and (is_one_of_several or processes * machines > 1):
        raise CapdetError(
            f"Several processes cannot share the device {device}. Set MODEL.DEVICE to cpu, or to cuda and choose the "
            "GPUs with CUDA_VISIBLE_DEVICES."
        )
    if device.startswith("cuda:"):
        torch.cuda.set_device(device)  # Or else threads and pinned memory would use the first GPU.
    if is_one_of_several:
        place = (int(os.environ[name]) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE"))
        with _joined("env://", device, *place):
            main(*arguments)
    elif device == "cuda" or processes * machines == 1:
        engine.launch(main, processes, machines, machine_rank, url, arguments)
    elif url == "auto" and machines > 1:
        raise CapdetError("Several machines need --dist-url, such as tcp://first-machine:29500.")
    else:
        # Detectron2 0.6's own launch insists on CUDA.
        with tempfile.TemporaryDirectory() as folder:
            url = (Path(folder) / "meeting").as_uri() if url == "auto" else url
            shared = (main, arguments, url, processes, machines, machine_rank)
            try:
                torch.multiprocessing.spawn(_cpu_worker, shared, nprocs=processes)
            except torch.multiprocessing.ProcessExitedException as error:
                raise CapdetError(f"Process {error.error_index} stopped. The same command resumes.") from error


def _cpu_worker(
    local_rank: int,
    main: Callable[..., Any],
    arguments: tuple[Any, ...],
    url: str,
    processes: int,
    machines: int,
    machine_rank: int,
) -> None:
    torch.set_num_threads(max(torch.get_num_threads() // processes, 1))
    with _joined(url, "cpu", local_rank, processes, machine_rank * processes + local_rank, machines * processes):
        main(*arguments)


@contextmanager
def _joined(url: str, device: str, local_rank: int, processes: int, rank: int, world: int) -> Iterator[None]:
    if device == "cuda":
        torch.cuda.set_device(local_rank)
    distributed.init_process_group("nccl" if device == "cuda" else "gloo", url, world_size=world, rank=rank)
    # Detectron2 0.6 has no function for this.
    comm._LOCAL_PROCESS_GROUP = distributed.new_subgroups(processes)[0]
    yield
    # A group's threads can abort a finished process if they outlive Python, and they stop only with its last reference.
    comm.synchronize()
    comm._LOCAL_PROCESS_GROUP = None
    comm._get_global_gloo_group.cache_clear()
    gc.collect()
    distributed.destroy_process_group()

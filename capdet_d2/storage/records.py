"""Named tensors in a safetensors file, with a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from capdet_d2.errors import CapdetError
from capdet_d2.storage.files import atomic_path, digest

Record = dict[str, Tensor]
CHECKSUM = "checksum"


class DamagedRecord(Exception):
    pass


def to_tensor(value: object) -> Tensor:
    """Plain data as a tensor, so that a record can hold it."""
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def from_tensor(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())


def rows_on_host(batch: Record) -> list[Record]:
    """A record for each row of a batch's tensors, which leave their device together."""
    on_host = {name: values.cpu() for name, values in batch.items()}
    return [dict(zip(on_host, row, strict=True)) for row in zip(*on_host.values(), strict=True)]


def checksum(record: Record) -> int:
    total = 0
    for name, tensor in sorted(record.items()):
        total = zlib.crc32(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, total)
    return total


def record_digest(record: Record) -> str:
    return digest([(name, checksum({name: tensor.detach().cpu().contiguous()})) for name, tensor in record.items()])


def write_record(path: Path, record: Record) -> None:
    record = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in record.items()
    }
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.torch.save(record | {CHECKSUM: torch.tensor(checksum(record))}))


def read_record(path: Path) -> Record:
    """Raises FileNotFoundError or DamagedRecord."""
    try:
        record = safetensors.torch.load(path.read_bytes())
        intact = record.pop(CHECKSUM).item() == checksum(record)
    except (safetensors.SafetensorError, KeyError):
        intact = False
    if not intact:
        raise DamagedRecord(path)
    return record


def read_stored(path: Path) -> Record:
    """A record that cannot be computed again, such as a run's model."""
    try:
        return read_record(path)
    except FileNotFoundError:
        raise CapdetError(f"{path} is missing. Restore it from a copy, or train again.") from None
    except DamagedRecord:
        raise CapdetError(f"{path} is damaged. Restore it from a copy, or train again with --overwrite.") from None

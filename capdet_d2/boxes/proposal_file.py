"""The user's own candidate boxes. They come as JSON, because Detectron2's pickles can run code when read."""

import json
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor

from capdet_d2.errors import CapdetError

_FORMAT = 'Give a JSON list of {"file_name": "a.jpg", "bbox": [x, y, width, height]}, with an optional "score" each.'
_LARGEST = 1e30  # Anything larger would not stay finite in float32.


def read_proposals(path: Path) -> dict[str, Tensor]:
    """Float32 boxes [N, 4], xyxy in pixels, by file name.

    Higher scores come first, and boxes without a score last. Ties keep the file's order.
    """
    try:
        entries = json.loads(path.read_bytes())
    except OSError as error:
        raise CapdetError(f"Cannot read the proposals {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise CapdetError(f"{path} is not JSON ({error}); pickles are never read. {_FORMAT}") from error
    if not isinstance(entries, list) or not entries:
        raise CapdetError(f"{path} holds no list of proposals. {_FORMAT}")
    for number, entry in enumerate(entries, 1):
        if fault := _fault(entry):
            raise CapdetError(f"{path}: entry {number} {fault}. {_FORMAT}")
    boxes = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: -entry.get("score", -_LARGEST)):
        x, y, width, height = entry["bbox"]
        boxes[entry["file_name"]].append([x, y, x + width, y + height])
    return {name: torch.tensor(corners, dtype=torch.float32) for name, corners in boxes.items()}


def _fault(entry: object) -> str | None:
    if not isinstance(entry, dict) or not isinstance(entry.get("file_name"), str):
        return 'has no "file_name"'
    bbox = entry.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4 or not all(map(_is_number, bbox)):
        return 'has no "bbox" of four finite numbers'
    if min(bbox[2:]) < 0:
        return "has a negative width or height"
    if not _is_number(entry.get("score", 0)):
        return 'has a "score" that is not a finite number'
    return None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST

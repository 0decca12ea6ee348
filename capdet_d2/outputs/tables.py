"""predictions.json and counts.csv, written photo by photo so that memory stays flat."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from detectron2.structures import BoxMode, Instances

from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.ownership import Manifest

PREDICTIONS, COUNTS = "predictions.json", "counts.csv"


def coco_boxes(found: Instances) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each box's class index, and its "score" and "bbox" as in COCO results."""
    corners = found.pred_boxes.tensor.double().round(decimals=2)
    boxes = BoxMode.convert(corners, BoxMode.XYXY_ABS, BoxMode.XYWH_ABS).round(decimals=2)
    for label, score, bbox in zip(found.pred_classes.tolist(), found.scores.tolist(), boxes.tolist(), strict=True):
        if min(bbox[2:]) > 0:
            yield label, {"score": round(score, 6), "bbox": bbox}


def as_text(cell: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


class Tables:
    def __init__(self, predictions: TextIO, counts: TextIO, names: Sequence[str], has_frames: bool) -> None:
        self.names, self.has_frames = names, has_frames
        self.rows = 0
        self.totals: Counter[str] = Counter()
        self._predictions = predictions
        self._counts = csv.writer(counts, quoting=csv.QUOTE_NONNUMERIC)
        self._counts.writerow(["file_name", *["frame"] * has_frames, "total", *map(as_text, names)])

    def add(self, file_name: str, found: Instances, frame: int | None = None) -> None:
        place: dict[str, Any] = {"file_name": file_name} | ({} if frame is None else {"frame": frame})
        counts = [0] * len(self.names)
        for label, box in coco_boxes(found):
            self._predictions.write(",\n" if self.totals else "\n")
            self._predictions.write(json.dumps(place | {"label": self.names[label]} | box))
            self.totals[self.names[label]] += 1
            counts[label] += 1
        self._counts.writerow([as_text(file_name), *[frame] * self.has_frames, sum(counts), *counts])
        self.rows += 1


@contextmanager
def open_tables(output: Manifest, names: Sequence[str], has_frames: bool) -> Iterator[Tables]:
    """Both files appear when the block succeeds. Until then, any earlier ones stay."""
    with (
        atomic_path(output.folder / COUNTS, output) as counts_path,
        atomic_path(output.folder / PREDICTIONS, output) as predictions_path,
        # Spreadsheets need the byte-order mark to read accents.
        counts_path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as counts,
        predictions_path.open("w", encoding="utf-8") as predictions,
    ):
        predictions.write("[")
        yield Tables(predictions, counts, names, has_frames)
        predictions.write("\n]\n")

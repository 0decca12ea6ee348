"""predictions.json and counts.csv, written photo by photo so that memory stays flat, and tracks.csv."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from capdet_d2.inference.objects import coco_bboxes
from capdet_d2.inference.tracking import Track
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.ownership import Manifest

if TYPE_CHECKING:
    from detectron2.structures import Instances

PREDICTIONS, COUNTS, TRACKS = "predictions.json", "counts.csv", "tracks.csv"


def coco_boxes(found: "Instances") -> Iterator[tuple[int, dict[str, Any]]]:
    """Each box's class index, and its "score" and "bbox" as in COCO results."""
    boxes = coco_bboxes(found.pred_boxes.tensor.numpy())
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

    def add(self, file_name: str, rows: Sequence[dict[str, Any]], frame: int | None = None) -> None:
        """`rows` are those of one photo's `Objects`."""
        place = {"file_name": file_name}  # It comes first, and replaces the full path.
        for row in rows:
            self._predictions.write(",\n" if self.totals else "\n")
            self._predictions.write(json.dumps(place | row | place))
            self.totals[row["label"]] += 1
        by_label = Counter(row["label"] for row in rows)
        counts = [by_label[name] for name in self.names]
        self._counts.writerow([as_text(file_name), *[frame] * self.has_frames, len(rows), *counts])
        self.rows += 1


@contextmanager
def open_tables(output: Manifest, names: Sequence[str], has_frames: bool) -> Iterator[Tables]:
    """Both files appear when the block succeeds. Until then, any earlier ones stay."""
    with (
        atomic_path(output.folder / COUNTS, output) as counts_path,
        atomic_path(output.folder / PREDICTIONS, output) as predictions_path,
        _open_csv(counts_path) as counts,
        predictions_path.open("w", encoding="utf-8") as predictions,
    ):
        predictions.write("[")
        yield Tables(predictions, counts, names, has_frames)
        predictions.write("\n]\n")


def write_tracks(output: Manifest, tracks: Sequence[tuple[str, Track]]) -> None:
    """A row for each object, with its video's name."""
    with atomic_path(output.folder / TRACKS, output) as path, _open_csv(path) as file:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["file_name", "track_id", "label", "first_frame", "last_frame"])
        for name, track in tracks:
            table.writerow([as_text(name), track.id, as_text(track.label), track.first_frame, track.last_frame])


def _open_csv(path: Path) -> TextIO:
    """Spreadsheets need the byte-order mark to read accents."""
    return path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="")

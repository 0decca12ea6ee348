"""What an update changed for each class."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from capdet_d2.messages import examples
from capdet_d2.storage.run_folder import ClassInfo

Change = dict[str, Any]
_COLUMNS = {"boxes": "{:,}", "real_boxes": "{:,}", "threshold": "{:.2f}"}
_MEASURED = {"checked_boxes": "{:,}", "box_precision": "{:.2f}", "box_recall": "{:.2f}"}


def changes_between(before: Sequence[ClassInfo], after: Sequence[ClassInfo]) -> list[Change]:
    earlier = {entry.name: _figures(entry) for entry in before}
    return [{"name": entry.name, "before": earlier.get(entry.name), "after": _figures(entry)} for entry in after]


def describe_changes(changes: Sequence[Change]) -> str:
    is_measured = any(change["after"]["checked_boxes"] for change in changes)
    columns = _COLUMNS | (_MEASURED if is_measured else {})
    rows = [
        [examples([change["name"]]) + ("" if change["before"] else " (new)")]
        + [_cell(change, key, form) for key, form in columns.items()]
        for change in changes
    ]
    headers = ["class", *(key.removeprefix("box_").replace("_", " ") for key in columns)]
    note = "Precision and recall count boxes, on held-out photos that you have marked complete."
    if not is_measured:
        note = "Complete some held-out photos in `capdet review` to measure each class's precision and recall."
    return f"{tabulate(rows, headers, tablefmt='plain', disable_numparse=True)}\n{note}"


def _figures(entry: ClassInfo) -> dict[str, float | None]:
    return {key: getattr(entry, "pseudo_boxes" if key == "boxes" else key) for key in _COLUMNS | _MEASURED}


def _cell(change: Change, key: str, form: str) -> str:
    values = [figures[key] for figures in (change["before"], change["after"]) if figures]
    return " -> ".join(dict.fromkeys("-" if value is None else form.format(value) for value in values))

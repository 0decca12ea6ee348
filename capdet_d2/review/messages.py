"""The JSON that passes between the page and the server. It names a photo by its digest, and never holds a path."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, get_args

from capdet_d2 import text
from capdet_d2.errors import CapdetError
from capdet_d2.outputs.drawing import COLOURS
from capdet_d2.readers.limits import MAX_CLASS_NAME_CHARACTERS
from capdet_d2.report import verdicts
from capdet_d2.review.edits import Action, Kind, Patch, shown_proposals
from capdet_d2.review.photos import Photo, Proposal
from capdet_d2.review.session import Beliefs
from capdet_d2.storage.corrections import Correction, Corrections, NamedBox

Json = dict[str, Any]


def boxes_json(boxes: Iterable[NamedBox]) -> list[Json]:
    return [box._asdict() for box in boxes]


def proposals_json(proposals: Iterable[Proposal]) -> list[Json]:
    return [own.box._asdict() | {"score": own.score} for own in proposals]


def patch_json(digest: str, patch: Patch) -> Json:
    return {
        "photo": digest,
        "kind": "patch",
        "boxes": [boxes_json(own) for own in patch[:4]],
        "complete": patch.complete,
    }


def outline_json(photo: Photo) -> Json:
    return {key: getattr(photo, key) for key in ("digest", "size", "captions", "held_out")} | {
        "file_name": re.split(r"[/\\]", photo.file_name)[-1]  # A caption file may give whole paths.
    }


def photo_json(photo: Photo, told: Correction | None) -> Json:
    told = told or photo.uncorrected()
    boxes = {"boxes": boxes_json(told.boxes), "proposals": proposals_json(shown_proposals(photo, told))}
    return outline_json(photo) | boxes | {"named": photo.named, "complete": told.complete}


def classes_json(beliefs: Beliefs, told: Corrections) -> list[Json]:
    """The run's classes, then those that only the corrections know so far."""
    standings, learned = beliefs.order.standings(told), {entry.name: entry for entry in beliefs.classes}
    confirmed = Counter(box.name for own in told.values() for box in own.boxes)
    rejected = Counter(box.name for own in told.values() for box in own.rejected)
    rows = []
    for number, name in enumerate(dict.fromkeys([*learned, *confirmed])):
        row = {"name": name, "colour": COLOURS[number % len(COLOURS)]}
        row_counts = {"confirmed": confirmed[name], "rejected": rejected[name], "photos": 0}
        if entry := learned.get(name):
            verdict = verdicts.judge(entry)
            figures = {key: value for key, value in asdict(entry).items() if key.startswith(("box_", "checked", "thr"))}
            judged = {"level": verdict.level, "verdict": verdicts.LEVELS[verdict.level], "reason": verdict.reason}
            rows.append(
                row | row_counts | figures | judged | {"photos": standings[name].complete + standings[name].checked}
            )
        else:
            rows.append(
                row | row_counts | {"level": "unmeasured", "verdict": "New", "reason": "The next update learns it."}
            )
    return rows


class ActionReader:
    """Raises CapdetError for what a user can put right, and ValueError, LookupError or TypeError for a bad request."""

    def __init__(self, beliefs: Beliefs, told: Corrections) -> None:
        given = (box.name for own in told.values() for box in own.boxes + own.rejected)
        self._names = dict.fromkeys([*(entry.name for entry in beliefs.classes), *given])

    def read(self, content: Mapping[str, Any], photo: Photo) -> Action | Patch:
        kind, boxes = content["kind"], content.get("boxes", [])
        if kind == "patch":
            added, dropped, rejected, forgiven = (self._boxes(own, photo) for own in boxes)
            complete = None if content["complete"] is None else bool(content["complete"])
            return Patch(added, dropped, rejected, forgiven, complete)
        if kind not in get_args(Kind) or (kind == "replace" and len(boxes) != 2):
            raise ValueError(kind)
        return Action(kind, self._boxes(boxes, photo))

    def _boxes(self, boxes: Sequence[Mapping[str, Any]], photo: Photo) -> list[NamedBox]:
        read = []
        for box in boxes:
            x, y, width, height = map(float, box["bbox"])
            spans = zip((x, y), (width, height), photo.size, strict=True)
            if not all(0 < length <= 2 * side and -length < start < side for start, length, side in spans):
                raise CapdetError("A box must have an area, and lie on its photo.")
            read.append(NamedBox(self._name(box["name"]), (x, y, width, height), bool(box.get("crowd"))))
        return read

    def _name(self, typed: str) -> str:
        """The known class that an update would take it for, or a new name that a file of classes could hold."""
        if typed in self._names:
            return typed
        name = " ".join(str.split(typed))
        if not 0 < len(name) <= MAX_CLASS_NAME_CHARACTERS or re.search(r"[,;:\0-\x1f\ud800-\udfff]|^[#\[{]", name):
            raise CapdetError(
                f"A class's name has 1 to {MAX_CLASS_NAME_CHARACTERS} characters, no comma, colon or semicolon, "
                "and does not start with #, [ or {."
            )
        return text.match_names([name], list(self._names)).get(name, name)

"""What a person did to an exported photo. Our own boxes count only if the photo is confirmed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from capdet_d2.messages import counted
from capdet_d2.readers.box_marks import Corners, class_key
from capdet_d2.readers.box_records import BoxedPhoto, LabelledBox
from capdet_d2.readers.export_records import ExportedBox
from capdet_d2.readers.recognition import Origin, is_near, is_round

CONFIRMING_LABEL = "capdet-complete"
CONFIRMING_FILE = "complete.txt"
MOVED_IOU = 0.3  # A new box that overlaps a vanished one as much took its place.
SLIP, WHOLE_SLIP = 0.5, 2.01  # Pixels by which a side may differ without an edit; more where a tool cut off decimals.


@dataclass
class Edits:
    """Takes a returned file's photos one by one, and keeps count."""

    categories: dict[int, str]  # It gains the exported classes that the file no longer lists.
    keeps_known: bool  # Whether an untouched photo still gives the real boxes that it had before.
    photos: Counter[str] = field(default_factory=Counter)
    boxes: Counter[str] = field(default_factory=Counter)
    lacks_record: bool = False

    def __post_init__(self) -> None:
        self._ids = {class_key(name): key for key, name in self.categories.items()}
        self._listed = set(self._ids)

    def against(self, entry: BoxedPhoto, origin: Origin, is_confirmed: bool) -> BoxedPhoto | None:
        sent, kept = origin.photo.boxes, set[int]()
        known, guesses, changed = (list[LabelledBox]() for _ in range(3))
        for box in entry.boxes:
            slip = WHOLE_SLIP if is_round(box.xyxy, 1, 0.02) else SLIP
            near = [n for n, own in enumerate(sent) if any(is_near(form, box.xyxy, slip) for form in own.forms)]
            same = [n for n in near if self._is_same_class(sent[n].name, box, origin)]
            if not same:
                changed.append(box)
                continue
            number = min(same, key=lambda n: n in kept)
            kept.add(number)
            (known if sent[number].is_real else guesses).append(replace(box, crowd=box.crowd or sent[number].crowd))
        # YOLO has no crowds, so their absence says nothing.
        gone = [own for n, own in enumerate(sent) if n not in kept and not own.crowd and origin.record.is_exact]
        deleted = _not_replaced(gone, changed)
        right = known + changed + (guesses if is_confirmed else [])
        # A deleted double of a right box is no sign that nothing is there.
        wrong = [box for box in map(self._labelled, deleted) if not any(_is_double(box, other) for other in right)]
        told = BoxedPhoto(entry.photo, right, is_confirmed or origin.photo.complete, wrong)
        if told.complete:  # Also for the classes that the file does not list because they have no box.
            for name in origin.record.classes:
                self._category(name)
        return self._counted(told, is_confirmed, len(changed), len(deleted), len(guesses))

    def without_record(
        self, entry: BoxedPhoto, is_ours: Callable[[LabelledBox], bool], is_confirmed: bool
    ) -> BoxedPhoto | None:
        changed = [box for box in entry.boxes if not is_ours(box)]
        self.lacks_record = True
        told = BoxedPhoto(entry.photo, entry.boxes if is_confirmed else changed, is_confirmed)
        return self._counted(told, is_confirmed, len(changed), 0, len(entry.boxes) - len(changed))

    def notes(self) -> list[str]:
        photos, boxes = self.photos, self.boxes
        lines = [
            f"These boxes began as capdet's own, so only changes count. Of {counted(photos.total(), 'photo')} matched: "
            f"{photos['edited']:,} edited, {photos['confirmed']:,} confirmed, "
            f"{photos['untouched'] + photos['known']:,} untouched.",
            f"Boxes: {boxes['changed']:,} moved, renamed or drawn, {boxes['deleted']:,} deleted, "
            f"{boxes['confirmed']:,} confirmed, {boxes['untouched']:,} untouched and left out.",
        ]
        if photos["known"]:
            lines.append(f"Kept: the real boxes that {counted(photos['known'], 'untouched photo')} had before.")
        if self.lacks_record:
            lines.append("There is no record of this export here, so not every change shows, and no deleted box does.")
        if boxes["untouched"]:
            lines.append(
                f"To confirm all of a photo's boxes, draw one labelled {CONFIRMING_LABEL} on it, or name it in "
                f"{CONFIRMING_FILE} beside the boxes (a line with * confirms all)."
            )
        return lines

    def _counted(
        self, told: BoxedPhoto, is_confirmed: bool, changed: int, deleted: int, ours: int
    ) -> BoxedPhoto | None:
        kind = "confirmed" if is_confirmed else "edited" if changed or deleted else "untouched"
        if kind == "untouched" and self.keeps_known and (told.boxes or told.complete):
            kind = "known"
        self.photos[kind] += 1
        self.boxes.update({"changed": changed, "deleted": deleted, "confirmed" if is_confirmed else "untouched": ours})
        return told if kind != "untouched" and (told.boxes or told.rejected or told.complete) else None

    def _is_same_class(self, sent: str, box: LabelledBox, origin: Origin) -> bool:
        """Renaming a whole label in the tool is no verdict on each of its boxes."""
        old, new = class_key(sent), class_key(self.categories[box.category_id])
        return old == new or (old not in self._listed and new not in map(class_key, origin.record.classes))

    def _labelled(self, box: ExportedBox) -> LabelledBox:
        left, top, right, bottom = box.forms[0]
        return LabelledBox(self._category(box.name), (left, top, right, bottom))

    def _category(self, name: str) -> int:
        if class_key(name) not in self._ids:
            key = self._ids[class_key(name)] = max(self.categories, default=0) + 1
            self.categories[key] = name
        return self._ids[class_key(name)]


def _not_replaced(gone: list[ExportedBox], changed: list[LabelledBox]) -> list[ExportedBox]:
    left = list(gone)
    for box in changed:
        overlaps = [_iou(own.forms[0], box.xyxy) for own in left]
        if max(overlaps, default=0) >= MOVED_IOU:
            del left[overlaps.index(max(overlaps))]
    return left


def _is_double(first: LabelledBox, second: LabelledBox) -> bool:
    return first.category_id == second.category_id and _iou(first.xyxy, second.xyxy) >= 0.5


def _iou(first: Corners, second: Corners) -> float:
    def area(left: float, top: float, right: float, bottom: float) -> float:
        return max(right - left, 0) * max(bottom - top, 0)

    shared = area(*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:]))
    return shared and shared / (area(*first) + area(*second) - shared)

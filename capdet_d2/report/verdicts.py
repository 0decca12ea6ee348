"""Whether to trust a class, and what to do if not."""

from typing import Literal, NamedTuple

from capdet_d2.storage.run_folder import ClassInfo

Level = Literal["good", "promising", "mixed", "unmeasured", "doubted", "weak"]
LEVELS: dict[Level, str] = {
    "good": "Good",
    "promising": "Likely good",
    "mixed": "Mixed",
    "unmeasured": "Not known",
    "doubted": "Likely weak",
    "weak": "Weak",
}

ENOUGH_TO_MEASURE = 5  # Held-out photos, or true boxes.
FEWEST_MENTIONS, ENOUGH_MENTIONS = 20, 50
GOOD_AP50, WEAK_AP50 = 40, 15
ENOUGH_CHECKED = 10  # Boxes on held-out photos that were reviewed.
GOOD_F1, WEAK_F1 = 0.5, 0.2
WEAK_SHARE = 0.4  # Of the held-out photos' precision and recall.
STEADY, UNSTEADY = 0.78, 0.55  # Of agreement and confidence.

_CORRECT = "Correct some of its boxes in capdet review."
_NAME_IT = "Add photos whose captions name it, or list their words for it in the classes file, as 'name: word, word'."
_LOOK = "Look at its pictures, or check a few photos in capdet review."


class Verdict(NamedTuple):
    level: Level
    reason: str
    advice: str = ""


def judge(entry: ClassInfo, ap50: float | None = None, true_boxes: int = 0) -> Verdict:
    """By real boxes where there are enough, and otherwise by signs that need none."""
    if not entry.pseudo_boxes:
        reason = "No box was found for it" if entry.mentions else "No caption mentions it"
        return Verdict("weak", f"{reason}, so it is never predicted.", _NAME_IT)
    remedy = _NAME_IT if entry.mentions < ENOUGH_MENTIONS else _CORRECT
    if ap50 is not None and true_boxes >= ENOUGH_TO_MEASURE:
        level: Level = "good" if ap50 >= GOOD_AP50 else "weak" if ap50 < WEAK_AP50 else "mixed"
        reason = f"Its AP50 against {true_boxes:,} real boxes is {ap50:.0f}."
        return Verdict(level, reason, "" if level == "good" else remedy)
    if entry.checked_boxes >= ENOUGH_CHECKED:
        return _by_checked_boxes(entry)
    if entry.confused:
        reason = "It is in nearly every photo, or nearly always with another class, so captions cannot say what it is."
        return Verdict("unmeasured", reason, f"Add photos without it. {_CORRECT}")
    if entry.mentions < FEWEST_MENTIONS:
        return Verdict("doubted", f"Only {entry.mentions:,} of the photos mention it.", _NAME_IT)
    return _by_held_out_captions(entry) or _by_agreement(entry, remedy)


def box_f1(entry: ClassInfo) -> float:
    precision, recall = entry.box_precision or 0, entry.box_recall or 0
    return 2 * precision * recall / (precision + recall or 1)


def _by_checked_boxes(entry: ClassInfo) -> Verdict:
    reason = f"It finds {entry.box_recall or 0:.0%} of the {entry.checked_boxes:,} checked boxes on held-out photos"
    reason += (
        "." if entry.box_precision is None else f", and {entry.box_precision:.0%} of its own boxes there are right."
    )
    if box_f1(entry) >= GOOD_F1:
        return Verdict("good", reason)
    return Verdict("weak" if box_f1(entry) < WEAK_F1 else "mixed", reason, _CORRECT)


def _by_held_out_captions(entry: ClassInfo) -> Verdict | None:
    """They can show that a class is poor. They cannot show that its boxes fit."""
    precision, recall = entry.precision or 0, entry.recall or 0
    if entry.held_out < ENOUGH_TO_MEASURE or min(precision, recall) >= WEAK_SHARE:
        return None
    reason = f"It is found in {recall:.0%} of the {entry.held_out:,} held-out photos that mention it"
    reason += "." if entry.precision is None else f", with a precision of {precision:.0%}."
    if precision < recall:
        return Verdict("doubted", reason, "Raise --threshold, and add photos of its usual surroundings without it.")
    return Verdict("doubted", reason, f"Check that its words below all mean it, and lower --threshold. {_CORRECT}")


def _by_agreement(entry: ClassInfo, remedy: str) -> Verdict:
    """Boxes that are now a part and now a group cannot be learned, so the detector misses or doubts them."""
    if entry.agreement is None or entry.confidence is None:
        return Verdict("unmeasured", "Nothing in this run shows whether its boxes fit.", _LOOK)
    reason = (
        f"On mirrored photos the detector agrees with the boxes that it was taught to {entry.agreement:.0%}, "
        f"with a typical score of {entry.confidence:.2f}."
    )
    lower = min(entry.agreement, entry.confidence)
    if lower < STEADY:
        return Verdict("mixed" if lower >= UNSTEADY else "doubted", reason, remedy)
    if entry.held_out and not entry.recall:
        return Verdict("mixed", f"{reason} But it is found in none of the held-out photos that mention it.", remedy)
    return Verdict("promising", reason, _LOOK)

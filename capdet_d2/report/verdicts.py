"""Whether to trust a class, and what to do if not."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import Literal, NamedTuple

from capdet_d2.outputs.training_boxes import BoxedPhoto
from capdet_d2.storage.run_folder import ClassInfo

Level = Literal["good", "promising", "mixed", "unmeasured", "doubted", "weak"]
LEVELS: dict[Level, str] = {
    "good": "Good",
    "promising": "Likely good",
    "mixed": "Mixed",
    "unmeasured": "Too few to tell",
    "doubted": "Likely weak",
    "weak": "Weak",
}

ENOUGH_TO_MEASURE = 5  # Held-out photos, or true boxes.
FEWEST_MENTIONS, ENOUGH_MENTIONS = 20, 50
GOOD_SHARE, WEAK_SHARE = 0.7, 0.4  # Of precision and recall.
GOOD_AP50, WEAK_AP50 = 40, 15
LARGE, SMALL = 0.4, 0.3  # Of `typical_sizes`, which foretell AP50 better than held-out recall does.

_CORRECT = "Correct some of its boxes (capdet export) and train with --boxes."
_ENLARGE = f"Add photos that show it large, and predict with --tiles 2. {_CORRECT}"
_NAME_IT = "Add photos whose captions name it, or list their words for it in the classes file, as 'name: word, word'."


class Verdict(NamedTuple):
    level: Level
    reason: str
    advice: str = ""


def typical_sizes(photos: Iterable[BoxedPhoto]) -> dict[int, float]:
    """By label, the median side of a photo's best box, as a share of the photo's."""
    sides = defaultdict(list)
    for photo in photos:
        best = {box.label: box for box in sorted(photo.boxes, key=lambda box: box.score or 0)}
        for label, box in best.items():
            sides[label].append(math.sqrt(math.prod(box.bbox[2:]) / math.prod(photo.size)))
    return {label: median(own) for label, own in sides.items()}


def judge(entry: ClassInfo, size: float, ap50: float | None = None, true_boxes: int = 0) -> Verdict:
    """By real boxes where there are enough, else by the held-out captions, else by its typical `size`."""
    if not entry.pseudo_boxes:
        reason = "No box was found for it" if entry.mentions else "No caption mentions it"
        return Verdict("weak", f"{reason}, so it is never predicted.", _NAME_IT)
    precision, recall = entry.precision or 0, entry.recall or 0
    is_measured, is_rare = entry.held_out >= ENOUGH_TO_MEASURE, entry.mentions < ENOUGH_MENTIONS
    if ap50 is not None and true_boxes >= ENOUGH_TO_MEASURE:
        level = _level(ap50, GOOD_AP50, WEAK_AP50)
        reason = f"Its AP50 against {true_boxes:,} real boxes is {ap50:.0f}."
    elif is_measured:
        level = _level(min(precision, recall), GOOD_SHARE, WEAK_SHARE)
        reason = f"It is found in {recall:.0%} of the {entry.held_out:,} held-out photos that mention it"
        reason += "." if entry.precision is None else f", with a precision of {precision:.0%}."
        if level == "good" and size < SMALL:
            return Verdict("mixed", f"{reason} But it is small in the photos, so its boxes may not fit.", _ENLARGE)
    else:
        return _guess(entry, size)

    if level == "good":
        return Verdict(level, reason)
    if is_rare:
        return Verdict(level, reason, _NAME_IT)
    if not is_measured or min(precision, recall) >= GOOD_SHARE:
        return Verdict(level, reason, f"If it is small in the photos, predict with --tiles 2. {_CORRECT}")
    if precision < recall:
        return Verdict(level, reason, "Raise --threshold, and add photos of its usual surroundings without it.")
    return Verdict(level, reason, f"Check that its words below all mean it, and lower --threshold. {_CORRECT}")


def _guess(entry: ClassInfo, size: float) -> Verdict:
    reason = (
        f"Too few held-out photos mention it to measure it. It has {entry.mentions:,} mentions, "
        f"and its boxes span about {size:.0%} of a photo's side."
    )
    if entry.mentions < FEWEST_MENTIONS:
        return Verdict("doubted", reason, _NAME_IT)
    if size < SMALL:
        return Verdict("doubted", reason, _ENLARGE)
    advice = "Look at its pictures, or box a few photos and run capdet evaluate."
    return Verdict("promising" if size >= LARGE else "unmeasured", reason, advice)


def _level(value: float, good: float, weak: float) -> Level:
    return "good" if value >= good else "weak" if value < weak else "mixed"

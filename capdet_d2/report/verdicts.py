"""Whether to trust a class, and what to do if not."""

from typing import Literal, NamedTuple

from capdet_d2.run_folder import ClassInfo

Level = Literal["good", "mixed", "weak", "unmeasured"]
LEVELS: dict[Level, str] = {"good": "Good", "mixed": "Mixed", "weak": "Weak", "unmeasured": "Too few to tell"}

ENOUGH_TO_MEASURE = 5  # Held-out photos, or true boxes.
ENOUGH_MENTIONS = 50
GOOD_SHARE, WEAK_SHARE = 0.7, 0.4  # Of precision and recall.
GOOD_AP50, WEAK_AP50 = 40, 15

_CORRECT = "Correct some of its boxes (capdet export) and train with --boxes."
_NAME_IT = "Add photos whose captions name it, or list their words for it in the classes file, as 'name: word, word'."


class Verdict(NamedTuple):
    level: Level
    reason: str
    advice: str = ""


def judge(entry: ClassInfo, ap50: float | None = None, true_boxes: int = 0) -> Verdict:
    """By real boxes where there are enough, and else by the held-out captions."""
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
    else:
        advice = _NAME_IT if is_rare else "Box a few photos and run capdet evaluate."
        reason = f"Held-out photos that mention it: {entry.held_out}. Judge it by its pictures."
        return Verdict("unmeasured", reason, advice)

    if level == "good":
        return Verdict(level, reason)
    if is_rare:
        return Verdict(level, reason, _NAME_IT)
    if not is_measured or min(precision, recall) >= GOOD_SHARE:
        return Verdict(level, reason, f"If it is small in the photos, predict with --tiles 2. {_CORRECT}")
    if precision < recall:
        return Verdict(level, reason, "Raise --threshold, and add photos of its usual surroundings without it.")
    return Verdict(level, reason, f"Check that its words below all mean it, and lower --threshold. {_CORRECT}")


def _level(value: float, good: float, weak: float) -> Level:
    return "good" if value >= good else "weak" if value < weak else "mixed"

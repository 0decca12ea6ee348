"""Which export a file of boxes came from. Names prove nothing: people box the same photos from scratch too."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from capdet_d2.readers.box_frames import in_pixels
from capdet_d2.readers.box_marks import Corners
from capdet_d2.readers.box_records import Drawing
from capdet_d2.readers.export_records import ExportedPhoto, ExportRecord, records_of_pseudo_boxes, saved_records
from capdet_d2.readers.names import PhotoIndex, copy_key, original_keys

# A box that equals ours only after rounding may be a person's, so it takes this many, and this share of the file.
FEWEST_ROUNDED, LEAST_ROUNDED_SHARE = 3, 1 / 3


class Origin(NamedTuple):
    record: ExportRecord
    photo: ExportedPhoto


class _Fit(NamedTuple):
    origins: dict[str, Origin]
    hits: Counter[str]  # By name, the boxes that came back.
    guesses: Counter[str]  # Those of them that a model made.
    is_proven: bool
    rank: tuple[int, int, int]


def find_origins(drawings: Sequence[Drawing], run: Path | None) -> dict[str, Origin]:
    """By the drawing's name. Empty unless the file has boxes that a model made and a record knows."""
    keyed = [(drawing, original_keys(drawing.name)) for drawing in drawings]

    def fit_of(record: ExportRecord) -> _Fit:
        keys = {copy_key(own) for name in record.photos for own in (name, name.replace("/", "_"))}
        return _fit([drawing for drawing, own in keyed if not keys.isdisjoint(own)], record, len(drawings))

    best = _best_fits(map(fit_of, saved_records(run)))
    unexplained = sum(len(own.boxes) - (best[own.name].hits[own.name] if own.name in best else 0) for own in drawings)
    if not best or unexplained >= FEWEST_ROUNDED:
        # Rounded, the run's own file looks like an export in which a person drew all that the export left out.
        whole = _best_fits(map(fit_of, records_of_pseudo_boxes(run)))
        if not best or _is_beyond_chance(_guesses(whole) - _guesses(best), unexplained):
            best = whole
    return {name: fit.origins[name] for name, fit in best.items()}


def _best_fits(all_fits: Iterable[_Fit]) -> dict[str, _Fit]:
    """By the drawing's name. Empty unless one of them is proven."""
    fits = [fit for fit in all_fits if fit.is_proven or fit.rank[0]]
    best: dict[str, _Fit] = {}
    if any(fit.is_proven for fit in fits):
        # A task may hold several exports, and exports of one run differ only in what they leave out.
        for fit in sorted(fits, key=lambda fit: fit.rank, reverse=True):
            for name in fit.origins:
                if name not in best or (fit.is_proven and not best[name].hits[name] and fit.hits[name]):
                    best[name] = fit
    return best


def _is_beyond_chance(matched: int, among: int) -> bool:
    return matched >= max(FEWEST_ROUNDED, LEAST_ROUNDED_SHARE * among)


def _guesses(best: dict[str, _Fit]) -> int:
    return sum(fit.guesses[name] for name, fit in best.items())


def _fit(drawings: Sequence[Drawing], record: ExportRecord, total: int) -> _Fit:
    """`drawings` are those among the file's `total` whose names resemble the record's."""
    index = PhotoIndex(Path("/"), record.photos)
    found, _ = index.match(drawing.name for drawing in drawings)
    origins, hits, guesses = {}, Counter[str](), Counter[str]()
    exact = exact_guesses = returned = sent = 0
    for drawing in drawings:
        names = [found[drawing.name]] if drawing.name in found else index.originals_of(drawing.name)
        if len(names) != 1:
            continue
        photo = record.photos[names[0]]
        origins[drawing.name] = Origin(record, photo)
        error = 0.006 + 1e-6 * max(photo.size)  # Of two decimals, and of YOLO's six.
        for box in in_pixels(drawing, photo.size):
            forms = [(form, own.is_real) for own in photo.boxes for form in own.forms if is_near(form, box.xyxy, 2.01)]
            same = [is_real for form, is_real in forms if is_near(form, box.xyxy, error)]
            via_tool = not box.is_ours  # Nothing has rounded a box that still has its score in our own file.
            if via_tool and is_round(box.xyxy, 1, error):
                same += [
                    is_real for form, is_real in forms if any(is_near(own, box.xyxy, error) for own in _whole(form))
                ]
            elif via_tool and (
                is_round(box.xyxy, 0.1, error) or (not same and _has_four_decimals(box.xyxy, photo.size))
            ):
                same += [is_real for form, is_real in forms if is_near(form, box.xyxy, 0.11 + 1e-4 * max(photo.size))]
            elif same:
                exact, exact_guesses = exact + 1, exact_guesses + (not any(same))
            hits[drawing.name] += bool(same)
            guesses[drawing.name] += bool(same) and not any(same)
        returned, sent = returned + len(drawing.boxes), sent + len(photo.boxes)
    unexplained, ours = returned - hits.total(), guesses.total()
    is_proven = bool(exact_guesses) or _is_beyond_chance(ours, ours + unexplained)
    is_proven |= returned == sent == 0 and len(origins) == total == len(record.photos)  # It had no box.
    return _Fit(origins, hits, guesses, is_proven, (exact, hits.total(), -sent))


def is_near(first: Sequence[float], second: Sequence[float], pixels: float) -> bool:
    # It is called for every pair of a photo's boxes, and the first side settles nearly all.
    return abs(first[0] - second[0]) <= pixels and all(abs(first[n] - second[n]) <= pixels for n in (1, 2, 3))


def is_round(xyxy: Sequence[float], step: float, error: float) -> bool:
    return is_near(xyxy, [step * round(value / step) for value in xyxy], error)


def _has_four_decimals(xyxy: Corners, size: Sequence[int]) -> bool:
    """In YOLO's fractions, where a side lies half a width from the middle."""
    return is_round([value / size[position % 2] for position, value in enumerate(xyxy)], 0.5e-4, 1e-9)


def _whole(xyxy: Corners) -> Iterator[Corners]:
    """Tools round or cut off, and either the corners or the size."""
    left, top, right, bottom = xyxy
    for whole in (round, int):
        yield whole(left), whole(top), whole(right), whole(bottom)
        yield whole(left), whole(top), whole(left) + whole(right - left), whole(top) + whole(bottom - top)

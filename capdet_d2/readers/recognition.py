"""Which export a file of boxes came from. Names prove nothing: people box the same photos from scratch too."""

from collections import Counter
from collections.abc import Iterator, Sequence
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
    is_proven: bool
    rank: tuple[int, int, int]


def find_origins(drawings: Sequence[Drawing], run: Path | None) -> dict[str, Origin]:
    """By the drawing's name. Empty unless the file has boxes that a model made and a record knows."""
    keyed = [(drawing, original_keys(drawing.name)) for drawing in drawings]

    def fit_of(record: ExportRecord) -> _Fit:
        keys = {copy_key(own) for name in record.photos for own in (name, name.replace("/", "_"))}
        return _fit([drawing for drawing, own in keyed if not keys.isdisjoint(own)], record, len(drawings))

    for records in (saved_records(run), records_of_pseudo_boxes(run)):
        fits = [fit for fit in map(fit_of, records) if fit.is_proven or fit.rank[0]]
        if any(fit.is_proven for fit in fits):
            best: dict[str, _Fit] = {}
            # A task may hold several exports, and exports of one run differ only in what they leave out.
            for fit in sorted(fits, key=lambda fit: fit.rank, reverse=True):
                for name in fit.origins:
                    if name not in best or (fit.is_proven and not best[name].hits[name] and fit.hits[name]):
                        best[name] = fit
            return {name: fit.origins[name] for name, fit in best.items()}
    return {}


def _fit(drawings: Sequence[Drawing], record: ExportRecord, total: int) -> _Fit:
    """`drawings` are those among the file's `total` whose names resemble the record's."""
    index = PhotoIndex(Path("/"), record.photos)
    found, _ = index.match(drawing.name for drawing in drawings)
    origins, hits = {}, Counter[str]()
    exact = exact_guesses = guesses = returned = sent = 0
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
            if is_round(box.xyxy, 1, error):
                same += [
                    is_real for form, is_real in forms if any(is_near(own, box.xyxy, error) for own in _whole(form))
                ]
            elif is_round(box.xyxy, 0.1, error) or (not same and _has_four_decimals(box.xyxy, photo.size)):
                same += [is_real for form, is_real in forms if is_near(form, box.xyxy, 0.11 + 1e-4 * max(photo.size))]
            elif same:
                exact, exact_guesses = exact + 1, exact_guesses + (not any(same))
            hits[drawing.name] += bool(same)
            guesses += bool(same) and not any(same)
        returned, sent = returned + len(drawing.boxes), sent + len(photo.boxes)
    unexplained = returned - hits.total()
    is_proven = bool(exact_guesses) or guesses >= max(FEWEST_ROUNDED, LEAST_ROUNDED_SHARE * (guesses + unexplained))
    is_proven |= returned == sent == 0 and len(origins) == total == len(record.photos)  # It had no box.
    return _Fit(origins, hits, is_proven, (exact, hits.total(), -sent))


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
